package sandbox

import (
	"encoding/json"
	"errors"

	"github.com/sandq/sandq/internal/text"
)

// revisions hashes the whole definition, and the part that can change a verdict.
//
// Results files hold these hashes, so they must stay the same in every release.
// Tag a new field `json:",omitzero"`: a definition that leaves it unset then
// hashes as before.
func (d *Definition) revisions() (whole, verdict string, err error) {
	whole, wholeErr := d.hash()
	verdict, err = d.verdictSettings().hash()
	return whole, verdict, errors.Join(wholeErr, err)
}

func (d *Definition) hash() (string, error) {
	// To name a default changes nothing.
	plain := *d
	if plain.Engine == EngineDocker {
		plain.Engine = ""
	}
	if plain.Cgroups == cgroupsOn {
		plain.Cgroups = ""
	}
	encoded, err := json.Marshal(&plain)
	return text.Digest(string(encoded))[:16], err
}

// verdictSettings returns a copy in which the settings that cannot change a verdict are reset to
// their defaults.
func (d Definition) verdictSettings() *Definition {
	usual := Default(d.Name)
	// Capacity and placement can keep a job from getting a verdict, but cannot change one.
	d.Spares, d.MaxScopes, d.IdleSeconds = usual.Spares, usual.MaxScopes, usual.IdleSeconds
	d.Engine, d.BaseURL, d.Network.SubnetPool = usual.Engine, usual.BaseURL, usual.Network.SubnetPool
	// Permissions only reject jobs, and a rejected job is run again when a batch is resumed.
	d.AllowedScopes, d.AllowedImages = usual.AllowedScopes, usual.AllowedImages
	d.Metadata = usual.Metadata
	return &d
}
