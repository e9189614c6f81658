package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// certify issues a certificate for each guarded host from a new CA. The CA's key is then discarded,
// so nothing can be signed for another host.
func (p *Policy) certify() error {
	authority, authorityKey, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "sandq egress proxy"}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, MaxPathLenZero: true,
	}, nil, nil)
	if err != nil {
		return err
	}
	p.authority = encodePEM("CERTIFICATE", authority.Raw)
	for host, guarded := range p.guarded {
		template := &x509.Certificate{
			Subject:  pkix.Name{Organization: []string{"sandq"}},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = []net.IP{address}
		} else {
			template.DNSNames = []string{host}
		}
		certificate, key, err := issue(template, authority, authorityKey)
		if err != nil {
			return err
		}
		encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
		if err != nil {
			return err
		}
		guarded.Identity = encodePEM("CERTIFICATE", certificate.Raw) + encodePEM("PRIVATE KEY", encodedKey)
	}
	return nil
}

// issue makes a key and its certificate, which signs itself if there is no issuer.
func issue(template, issuer *x509.Certificate, issuerKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if issuer == nil {
		issuer, issuerKey = template, key
	}
	// The engine's clock may be behind, and a worker may run for years.
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(10, 0, 0)
	template.BasicConstraintsValid = true
	signed, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(signed)
	return certificate, key, err
}

func encodePEM(kind string, data []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}))
}
