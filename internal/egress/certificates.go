package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strings"
	"time"
)

// authority is the CA of one container. Its key follows from the container's secret, so a process
// that has loaded it also trusts the next worker, and no other container trusts it.
func authority(secret string) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	seed := sha256.Sum256([]byte("egress authority " + secret))
	seed[0] >>= 1 // below the curve's order
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), seed[:])
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "sandq egress proxy"}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, MaxPathLenZero: true,
	}
	certificate, err := issue(template, key, template, key)
	return certificate, key, err
}

// identity is what the proxy shows a container in place of a host's own certificate.
func identity(secret, host string) (*tls.Certificate, error) {
	issuer, issuerKey, err := authority(secret)
	if err != nil {
		return nil, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"sandq"}},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	certificate, err := issue(template, key, issuer, issuerKey)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: key}, nil
}

func issue(
	template *x509.Certificate, key *ecdsa.PrivateKey, issuer *x509.Certificate, issuerKey *ecdsa.PrivateKey,
) (*x509.Certificate, error) {
	// The engine's clock may be behind, and a session may be extended for years.
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(10, 0, 0)
	template.BasicConstraintsValid = true
	signed, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(signed)
}

// onlyCertificates leaves out any private key, since jobs can read the result.
func onlyCertificates(text []byte) string {
	var kept []byte
	for rest := []byte(strings.TrimPrefix(string(text), "\ufeff")); ; {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return string(kept)
		}
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			kept = append(kept, encodePEM("CERTIFICATE", block.Bytes)...)
		}
	}
}

func encodePEM(kind string, data []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}))
}
