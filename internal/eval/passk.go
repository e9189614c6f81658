package eval

import "math"

// z95 is the normal quantile of a two-sided 95% interval.
const z95 = 1.959963984540054

// PassAtK is the chance that k of n samples, of which c pass, hold one that
// passes: 1 - C(n-c, k) / C(n, k), the unbiased estimator of Chen et al. (2021).
func PassAtK(n, c, k int) float64 {
	switch {
	case n-c < k:
		return 1
	case k == 1:
		return float64(c) / float64(n)
	}
	allFail := 1.0
	for i := range k {
		allFail *= float64(n-c-i) / float64(n-i)
	}
	return 1 - allFail
}

func mean(values []float64) (sum float64) {
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}

// Interval is Wilson's 95% interval for the mean of the problems' scores. Its
// size is the number of yes-or-no trials that would vary as much as that mean
// does: the number of problems if each score is 0 or 1, and never more than
// the number of samples.
func Interval(scores []float64, samples int) [2]float64 {
	p, size := mean(scores), float64(len(scores))
	variance := 0.0
	for _, score := range scores {
		variance += (score - p) * (score - p) / size
	}
	const rounding = 1e-12
	if variance > rounding {
		size = min(size*p*(1-p)/variance, float64(samples))
	}
	pull := z95 * z95 / size
	centre := (p + pull/2) / (1 + pull)
	reach := z95 * math.Sqrt(p*(1-p)/size+pull/(4*size)) / (1 + pull)
	return [2]float64{max(0, min(p, centre-reach)), min(1, max(p, centre+reach))}
}

// pairedInterval is the 95% interval for the mean of the problems' differences.
// As Agresti and Min (2005) do for yes-or-no scores, it adds half a problem of
// each kind (won, lost, and tied in two ways), so that a few ties prove nothing.
func pairedInterval(differences []float64) [2]float64 {
	size, sum, squares := float64(len(differences))+2, 0.0, 1.0
	for _, difference := range differences {
		sum += difference
		squares += difference * difference
	}
	centre := sum / size
	reach := z95 * math.Sqrt((squares/size-centre*centre)/size)
	return [2]float64{max(-1, centre-reach), min(1, centre+reach)}
}
