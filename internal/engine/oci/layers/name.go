package layers

import "github.com/sandq/sandq/internal/imageinfo"

// Name makes an image of a snapshot's files and configuration, which [Store.Find] finds and which does not expire.
func (s *Store) Name(snapshot *Image, name string) error {
	named := *snapshot
	named.Name, named.Snapshot = imageinfo.Canonical(name), nil
	st, err := s.stage(&named)
	if err != nil {
		return err
	}
	defer st.close()
	return st.publish(namesFolder, named.Name, &named)
}
