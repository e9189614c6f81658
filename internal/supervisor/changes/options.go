package changes

// Tree is files to pack. Its paths but Root, Base and Upper are as a container whose root it is would see them.
type Tree struct {
	Root string
	// Overlay, if Root is a layer of overlayfs, is the prefix of that one's attributes.
	Overlay string
	// Base, if set, is what Root was made from: only what differs is packed. It must have the very inodes
	// that Root began with, or every file differs.
	Base string
	// Upper, if set, has a name for each of Root's that has changed, which spares the walk of other folders.
	Upper string
	// Volumes are the only mounts below Root that are packed, each as a whole.
	Volumes []string
	Skip    []string
	// SkipDevices leaves out the devices that cannot be a [Device]. Otherwise one is an error.
	SkipDevices bool
	// Only, if set, has the only folders whose content is packed. They may be mounts.
	Only []string
}

// Target is where to unpack.
type Target struct {
	Root string
	// Overlay, if Root is to be a layer of overlayfs, is the prefix of that one's attributes. Otherwise
	// deletions are carried out.
	Overlay string
	// Skip has the paths that are left as they are.
	Skip []string
	// Unprivileged makes the files the caller's, and leaves others' folders as they are.
	Unprivileged bool
}
