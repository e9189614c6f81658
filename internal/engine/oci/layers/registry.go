package layers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/sandq/sandq/internal/engine/imagefile"
	"github.com/sandq/sandq/limits"
)

const (
	// longestSilence ends a pull from a registry that has stopped sending.
	longestSilence = 2 * time.Minute
	maxConfigBytes = 16 * limits.MiB
)

// ErrOtherPlatform means that a registry has the image, but not for this host.
var ErrOtherPlatform = errors.New("it is not made for linux/" + runtime.GOARCH)

// Pull adds an image from its registry. If it is for a job, it counts against the disk limit.
func (s *Store) Pull(ctx context.Context, imageName string, forJob bool) error {
	named, err := reference.ParseDockerRef(imageName)
	if err != nil {
		return err
	}
	ref, err := name.ParseReference(named.String())
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(s.options.Progress, "Pulling %s\n", imageName)
	transport := newTransport()
	defer transport.CloseIdleConnections()
	puller, err := remote.NewPuller(remote.WithAuth(loginFor(ctx, ref)), remote.WithTransport(tlsOrLoopback{transport}),
		remote.WithRetryStatusCodes(http.StatusInternalServerError, http.StatusBadGateway,
			http.StatusServiceUnavailable, http.StatusGatewayTimeout)) // the caller backs off from a rate limit
	if err != nil {
		return err
	}
	manifest, err := manifestFor(ctx, puller, ref)
	if err != nil {
		return err
	}
	// Blobs are asked for by digest alone: a manifest can also name other servers to get them from.
	openBlob := func(ctx context.Context, blob v1.Descriptor) (io.ReadCloser, error) {
		layer, err := puller.Layer(ctx, ref.Context().Digest(blob.Digest.String()))
		if err != nil {
			return nil, err
		}
		return layer.Compressed()
	}
	from := source{names: []string{reference.FamiliarString(named)}, most: maxImageBytes}
	if from.config, err = readConfig(openBlob(ctx, manifest.Config)); err != nil {
		return err
	}
	switch image, err := describe(from.config); {
	case err != nil:
		return err
	case image.Architecture != "" && image.Architecture != runtime.GOARCH:
		return fmt.Errorf("%w, but for %.40q", ErrOtherPlatform, image.Architecture)
	case len(image.Layers) != len(manifest.Layers):
		return fmt.Errorf("its config lists %d layers, and its manifest %d", len(image.Layers), len(manifest.Layers))
	}
	from.open = func(ctx context.Context, i int) (io.ReadCloser, error) {
		_, _ = fmt.Fprintf(s.options.Progress, "Layer %d of %d, %d MiB\n",
			i+1, len(manifest.Layers), limits.Bytes(manifest.Layers[i].Size)/limits.MiB)
		return openBlob(ctx, manifest.Layers[i])
	}
	if forJob {
		from.pulledBy = s.options.Instance
	}
	if forJob && s.options.DiskLimit > 0 {
		from.most = s.options.DiskLimit
	}
	return s.add(ctx, from)
}

// loginFor finds what `docker login` saved. Like the docker CLI, it goes on without a login if a
// credential helper fails: the image may be public.
func loginFor(ctx context.Context, ref name.Reference) authn.Authenticator {
	login, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.Context())
	if err != nil {
		return authn.Anonymous
	}
	return login
}

func manifestFor(ctx context.Context, puller *remote.Puller, ref name.Reference) (*v1.Manifest, error) {
	found, err := puller.Get(ctx, ref)
	if err != nil {
		return nil, err
	}
	if found.MediaType.IsIndex() {
		index, err := found.ImageIndex()
		if err != nil {
			return nil, err
		}
		listed, err := index.IndexManifest()
		if err != nil {
			return nil, err
		}
		chosen := imagefile.Native(listed.Manifests)
		if chosen == nil {
			return nil, ErrOtherPlatform
		}
		if found, err = puller.Get(ctx, ref.Context().Digest(chosen.Digest.String())); err != nil {
			return nil, err
		}
	}
	image, err := found.Image()
	if err != nil {
		return nil, err
	}
	return image.Manifest()
}

func readConfig(blob io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer func() { _ = blob.Close() }()
	config, err := io.ReadAll(io.LimitReader(blob, int64(maxConfigBytes)))
	if limits.Bytes(len(config)) == maxConfigBytes {
		return nil, fmt.Errorf("its config is larger than %v", maxConfigBytes)
	}
	return config, err
}

func newTransport() *http.Transport {
	dialer := net.Dialer{Timeout: 30 * time.Second}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return impatient{conn}, nil
	}
	return &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: dial}
}

type impatient struct{ net.Conn }

func (c impatient) Read(buffer []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(longestSilence))
	return c.Conn.Read(buffer)
}

// tlsOrLoopback allows plain HTTP only where Docker does. The library would fall back to it for any
// private address, and send the login.
type tlsOrLoopback struct{ next http.RoundTripper }

func (t tlsOrLoopback) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	if request.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("%s is not on loopback, so it must use HTTPS", host)
	}
	return t.next.RoundTrip(request)
}
