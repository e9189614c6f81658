package sandbox

import (
	"encoding/json"
	"errors"

	"github.com/sandq/sandq/internal/text/digest"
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
	text, err := json.Marshal(d)
	return digest.Of(string(text))[:16], err
}

// verdictSettings gives their defaults to the settings that cannot change a verdict.
func (d Definition) verdictSettings() *Definition {
	usual := Default(d.Name)
	// Capacity and placement: a job that they harm gets no verdict at all.
	d.Spares, d.MaxScopes, d.IdleSeconds = usual.Spares, usual.MaxScopes, usual.IdleSeconds
	d.BaseURL, d.Network.SubnetPool = usual.BaseURL, usual.Network.SubnetPool
	// Permissions only reject jobs, and a rejection is never kept.
	d.AllowedScopes, d.AllowedImages = usual.AllowedScopes, usual.AllowedImages
	d.Metadata = usual.Metadata
	return &d
}
