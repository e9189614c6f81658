// Package digest names things by their content.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Of hashes parts so that no two lists of them give the same result.
func Of(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:16])
}
