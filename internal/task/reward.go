package task

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/sandq/sandq/internal/records"
)

// mainReward names the number in reward.txt.
const mainReward = "reward"

// Rewards are a verifier's finite numbers, by name. There is at least one.
type Rewards map[string]float64

// parseRewardText reads reward.txt.
func parseRewardText(data []byte) (Rewards, error) {
	written := string(bytes.TrimSpace(records.Text(data)))
	if written == "" {
		return nil, errors.New("it is empty")
	}
	number, err := strconv.ParseFloat(written, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return nil, fmt.Errorf("%.40q is not one finite number", written)
	}
	return Rewards{mainReward: number}, nil
}

// parseRewardJSON reads reward.json. Python's verifiers write true and false for 1 and 0, and Harbor takes them.
func parseRewardJSON(data []byte) (Rewards, error) {
	var written map[string]any
	if err := json.Unmarshal(records.Text(data), &written); errors.As(err, new(*json.SyntaxError)) {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	} else if err != nil || len(written) == 0 {
		return nil, fmt.Errorf("%.40q is not a JSON object of names and finite numbers", data)
	}
	rewards := Rewards{}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		switch value := written[name].(type) {
		case float64:
			rewards[name] = value
		case bool:
			rewards[name] = map[bool]float64{true: 1}[value]
		default:
			return nil, fmt.Errorf("%.40q is not a number", name)
		}
	}
	return rewards, nil
}

// value is the one number that stands for them: that named "reward", or else their mean.
func (r Rewards) value() float64 {
	if value, found := r[mainReward]; found {
		return value
	}
	var values []float64
	for _, name := range slices.Sorted(maps.Keys(r)) {
		values = append(values, r[name])
	}
	return mean(values)
}

// mean stays finite, and gives exactly 1 for any number of ones.
func mean(values []float64) (average float64) {
	for i, value := range values {
		average += value/float64(i+1) - average/float64(i+1)
	}
	return average
}

func (r Rewards) full() bool { return len(r) > 0 && r.value() >= 1 }

func (r Rewards) reaches(minimum map[string]float64) bool {
	for name, least := range minimum {
		if value, found := r[name]; !found || value < least {
			return false
		}
	}
	return true
}

// combine gives a task's rewards from those of the steps that ran. A name that a step lacks counts as 0 there.
func combine(steps []StepResult, strategy string) Rewards {
	if strategy == "final" {
		return steps[len(steps)-1].Rewards
	}
	combined := Rewards{}
	for i := range steps {
		maps.Copy(combined, steps[i].Rewards)
	}
	for name := range combined {
		values := make([]float64, len(steps))
		for i := range steps {
			values[i] = steps[i].Rewards[name]
		}
		combined[name] = mean(values)
	}
	return combined
}
