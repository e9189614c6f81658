package limits

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Bytes is a size. It is read from a number or from text such as "512MiB",
// and written as a number.
type Bytes int64

// Binary units.
const (
	KiB Bytes = 1 << 10
	MiB Bytes = 1 << 20
	GiB Bytes = 1 << 30
)

// largestSize keeps sums of sizes far from overflow.
const largestSize = 1 << 50

// ParseBytes reads a size: "65536", "64KiB" or "1.5 GB", in any letter case.
func ParseBytes(text string) (Bytes, error) {
	size, err := humanize.ParseBytes(strings.TrimSpace(text))
	// "1,5GiB" would be read as 15 GiB.
	if err != nil || size > largestSize || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%.40q is not a size: write a number of bytes, or one like 512MiB", text)
	}
	return Bytes(size), nil
}

// String is exact: it uses the largest unit that divides the size.
func (b Bytes) String() string {
	for _, unit := range []struct {
		size Bytes
		name string
	}{{GiB, "GiB"}, {MiB, "MiB"}, {KiB, "KiB"}} {
		if b != 0 && b%unit.size == 0 {
			return strconv.FormatInt(int64(b/unit.size), 10) + unit.name
		}
	}
	return strconv.FormatInt(int64(b), 10) + "B"
}

// UnmarshalText reads the forms of [ParseBytes].
func (b *Bytes) UnmarshalText(text []byte) (err error) {
	*b, err = ParseBytes(string(text))
	return err
}

// UnmarshalJSON reads a number or a string.
func (b *Bytes) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return b.UnmarshalText(bytes.Trim(data, `"`))
}
