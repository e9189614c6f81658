package supervisor

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
)

// These mirror python/_sandq/wire.py and request.py.
const (
	requestRun    = 1
	requestStop   = 2
	requestSeries = 3

	flagLive   = 1
	flagRetain = 2
	flagSweep  = 4
	flagScrub  = 8
	flagCell   = 16
	flagPlain  = 32
	flagSpawn  = 64

	modeCollect = Cell + 1

	headerSize     = 50
	sourceNameSize = 32
	largestPlain   = 64 << 10
)

var stopRequest = append([]byte{requestStop}, make([]byte, headerSize-1)...)

// encode returns the step's header and request; its stdin follows them.
func (s *Step) encode(config *Config, pristine bool) []byte {
	layout := s.Layout(config.Workspace)
	// The commonest step needs no more than its source, which spares its child much work.
	plain := pristine && s.Mode == Python && len(s.Env) == 0 && len(s.Source) <= largestPlain &&
		len(layout.Files) == 1 && layout.Files[0].Path == jobFolder+"/main.py"
	out := make([]byte, headerSize)
	if plain {
		out = append(out, s.Source...)
	} else {
		out = s.appendRequest(out, &layout)
	}

	out[0] = requestRun
	for flag, set := range map[byte]bool{
		flagLive: s.Live, flagRetain: s.Retain, flagSweep: s.OwnFolder, flagScrub: s.Scrub,
		flagCell: s.Mode == Cell, flagPlain: plain, flagSpawn: s.Mode == Exec && !s.Retain && config.roomy(),
	} {
		if set {
			out[1] |= flag
		}
	}
	binary.LittleEndian.PutUint32(out[2:], uint32(len(out)-headerSize))
	binary.LittleEndian.PutUint32(out[6:], uint32(len(s.Stdin)))
	binary.LittleEndian.PutUint64(out[10:], math.Float64bits(s.RunLimit.Seconds()))
	// The quick scrub removes this one file.
	if len(layout.Files) == 1 && len(s.Files) == 0 {
		copy(out[headerSize-sourceNameSize:headerSize], strings.TrimPrefix(layout.Files[0].Path, jobFolder+"/"))
	}
	return out
}

func (s *Step) appendRequest(out []byte, layout *Layout) []byte {
	files, size := make([]any, len(layout.Files)), 512
	for i, file := range layout.Files {
		permissions := 0o666
		if file.Executable {
			permissions = 0o777
		}
		files[i] = []any{file.Path, file.Data, permissions}
		size += len(file.Path) + len(file.Data) + 32
	}
	env := make(map[string]string, len(s.Env))
	for _, variable := range s.Env {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	cluttered := s.Retain || layout.Folder == Workspace || len(s.Files) > 0
	return marshal(slices.Grow(out, size), []any{
		int(s.Mode), layout.Folder, layout.Fresh, cluttered, files, layout.Argv, env, int(s.CollectLimit),
	})
}
