package limits_test

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/limits"
)

func TestSizesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]limits.Bytes{
		"0": 0, "65536": 65536, "512MiB": 512 << 20, " 512 mib ": 512 << 20, "1.5GiB": 3 << 29, "1MB": 1e6, "64Mi": 64 << 20,
	} {
		got, err := limits.ParseBytes(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "MiB", "-1", "1,5GiB", "12 apples", "9999999PiB"} {
		_, err := limits.ParseBytes(text)
		assert.ErrorContains(t, err, "is not a size", text)
	}
}

func TestABudgetIsReadFromNumbersOrText(t *testing.T) {
	var budget limits.Budget
	require.NoError(t, json.Unmarshal([]byte(`{"memory_bytes": "64MiB", "scratch_bytes": 1048576}`), &budget))
	assert.Equal(t, limits.Budget{CPU: 1, Memory: 64 << 20, PIDs: 64, Scratch: 1 << 20}, budget.Or(limits.DefaultBudget()))
}

func TestABudgetNamesWhatCannotBeGranted(t *testing.T) {
	ceiling := limits.DefaultBudget()
	require.NoError(t, ceiling.Within(ceiling))
	require.NoError(t, limits.Budget{CPU: 64}.Within(limits.Budget{}), "a zero CPU is no cap")
	require.EqualError(t, limits.Budget{PIDs: 65}.Within(ceiling), "pids: 65 is more than the sandbox's 64")
	require.EqualError(t, limits.Budget{Memory: 512}.Validate(), "memory_bytes: 512B is out of range: the least is 24MiB")
	require.Error(t, limits.Budget{CPU: math.NaN()}.Validate())
}

func TestSecondsKeepTheirFraction(t *testing.T) {
	assert.Equal(t, 500*time.Millisecond, limits.Seconds(0.5).Duration())
	assert.Positive(t, limits.Seconds(1e-30).Duration())
	for _, bad := range []float64{-1, math.NaN(), math.Inf(1), 1e18} {
		assert.Error(t, limits.Seconds(bad).Validate())
	}
}

func TestOutputKeepsWhatItPromises(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		limit, keepEnd := 1+random.IntN(40), random.IntN(2) == 0
		output := limits.NewOutput(limits.Bytes(limit), keepEnd)
		var written [2][]byte
		for range random.IntN(12) {
			stream, data := limits.Stream(random.IntN(2)), make([]byte, random.IntN(30))
			for i := range data {
				data[i] = byte(random.IntN(256))
			}
			output.Write(stream, data)
			written[stream] = append(written[stream], data...)
		}

		total := len(written[0]) + len(written[1])
		stdout, stderr := output.Bytes()
		require.Equal(t, total > limit, output.Exceeded())
		require.Equal(t, min(total, limit), len(stdout)+len(stderr))
		for stream, kept := range [][]byte{stdout, stderr} {
			start := len(kept)
			if keepEnd {
				start /= 2
			}
			require.True(t, bytes.HasPrefix(written[stream], kept[:start]))
			require.True(t, bytes.HasSuffix(written[stream], kept[start:]))
		}
	}
}

func FuzzParseBytes(f *testing.F) {
	for _, seed := range []string{"1", "512MiB", "1.5 GB", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := limits.ParseBytes(text); err == nil {
			again, err := limits.ParseBytes(size.String())
			require.NoError(t, err)
			require.Equal(t, size, again)
		}
	})
}
