package tokens

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
)

// Sign returns a credential for one subject, such as a session. It shows that a
// bearer of the token vouched for the subject, and does not give the token away.
func (s *Set) Sign(token, subject string) string {
	if s.Empty() {
		token = ""
	}
	return sign(sha256.Sum256([]byte(token)), subject)
}

// FindSigner returns the grant of the token that signed the subject, or nil. With no tokens anybody can sign.
func (s *Set) FindSigner(subject, signature string) (grant *Grant) {
	if s.Empty() && signature == s.Sign("", subject) {
		return Everything
	}
	for _, entry := range s.state().entries {
		if hmac.Equal([]byte(sign(entry.hash, subject)), []byte(signature)) {
			grant = entry.grant
		}
	}
	return grant
}

// Signatures gives what each of a tenant's tokens would sign the subject with, and its grant.
func (s *Set) Signatures(tenant, subject string) map[*Grant]string {
	if s.Empty() {
		return map[*Grant]string{Everything: s.Sign("", subject)}
	}
	all := map[*Grant]string{}
	for _, entry := range s.state().entries {
		if entry.grant.Tenant == tenant {
			all[entry.grant] = sign(entry.hash, subject)
		}
	}
	return all
}

func sign(key [sha256.Size]byte, subject string) string {
	mac := hmac.New(sha256.New, key[:])
	mac.Write([]byte(subject))
	return hex.EncodeToString(mac.Sum(nil))
}
