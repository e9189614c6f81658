package eval

import (
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/eval/dataset"
)

// Date is a day, which means its midnight, or a time. One with no zone is in UTC.
type Date struct{ time.Time }

// UnmarshalText reads the forms of ISO 8601 that problem sets use.
func (d *Date) UnmarshalText(text []byte) (err error) {
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04:05", time.DateTime, time.RFC3339, "2006-01-02T15:04"} {
		if d.Time, err = time.Parse(layout, string(text)); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a date such as 2024-08-01 or 2024-08-01T19:30:00", text)
}

// UnmarshalJSON replaces that of [time.Time], which knows one form only.
func (d *Date) UnmarshalJSON(data []byte) error { return d.UnmarshalText([]byte(dataset.Label(data))) }

// Dates is a range that includes both its ends; a zero end is open.
type Dates struct{ Since, Until Date }

func (d *Dates) exclude(problem *dataset.Fields) (bool, error) {
	if d.Since.IsZero() && d.Until.IsZero() {
		return false, nil
	}
	written := problem.Peek("contest_date", "date")
	if written == nil {
		return false, errors.New("it has no contest_date for --since or --until")
	}
	var date Date
	if err := date.UnmarshalJSON(written); err != nil {
		return false, fmt.Errorf("contest_date: %w", err)
	}
	return date.Before(d.Since.Time) || (!d.Until.IsZero() && date.After(d.Until.Time)), nil
}
