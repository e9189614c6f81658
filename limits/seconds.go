package limits

import (
	"fmt"
	"math"
	"time"
)

// Seconds is a duration as users write it: fractional seconds.
type Seconds float64

// longestDuration, ten years, keeps deadlines far from overflow.
const longestDuration Seconds = 10 * 365 * 24 * 3600

// Duration converts s. Any positive value stays positive.
func (s Seconds) Duration() time.Duration {
	return time.Duration(math.Ceil(float64(s) * float64(time.Second)))
}

// Validate refuses a negative, infinite or absurdly long duration.
func (s Seconds) Validate() error {
	if s >= 0 && s <= longestDuration {
		return nil
	}
	return fmt.Errorf("%v is not a number of seconds from 0 to %.0f", float64(s), float64(longestDuration))
}
