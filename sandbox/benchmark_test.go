package sandbox

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

func BenchmarkStartAndRemove(b *testing.B) {
	for name, change := range map[string]func(*Definition){
		"bare": func(*Definition) {},
		"service": func(d *Definition) {
			d.Services = []Service{{Name: "db", Image: d.Image, Command: []string{"sleep", "600"}}}
		},
		"allowlist": func(d *Definition) { d.NetworkPolicy, d.AllowedHosts = jobs.NetworkAllowlist, []string{"example.com"} },
	} {
		b.Run(name, func(b *testing.B) {
			def := local(b, "python")
			change(&def)
			s := open(b, def)
			for b.Loop() {
				c, err := s.Start(b.Context(), Request{Budget: def.Budget})
				require.NoError(b, err)
				require.NoError(b, c.Remove())
			}
		})
	}
}

func BenchmarkShellStep(b *testing.B) {
	for _, kind := range []string{"python", "plain"} {
		b.Run(kind, func(b *testing.B) {
			c := start(b, open(b, local(b, kind)), Request{})
			for b.Loop() {
				succeed(b, c, shell("true"))
			}
		})
	}
}
