package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
)

// The files of a template's COPY are kept as a built image, so that any server's build can copy from it.
const (
	uploadFolder = "/e2b-upload"
	// uploadLifetime is the least that a cached image has left.
	uploadLifetime = 24 * time.Hour
	uploadWindow   = time.Hour
)

func uploadName(hash string) string { return "e2b upload " + hash }

func uploadSubject(hash, expires string) string { return fmt.Sprintf("upload %q %q", hash, expires) }

// findUpload returns the image with an upload's files, or "".
func (c *client) findUpload(ctx context.Context, hash string) (string, error) {
	image, err := c.Service.Note(ctx, c.caller(), uploadName(hash))
	return string(image), err
}

func (c *client) requestUpload(w http.ResponseWriter, r *http.Request) error {
	ctx, hash := r.Context(), r.PathValue("hash")
	base, err := c.template(ctx, baseTemplate)
	if err != nil {
		return err
	}
	image, err := c.findUpload(ctx, hash)
	if image != "" {
		_, err = c.Service.DescribeImage(ctx, c.caller(), base.Sandbox, image)
	}
	if err != nil && !errors.Is(err, fleet.ErrNotFound) {
		return err
	}
	// The SDK sends no key with the upload.
	expires := strconv.FormatInt(time.Now().Add(uploadWindow).Unix(), 10)
	address := url.URL{Scheme: "http", Host: r.Host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: url.Values{
		"expires": {expires}, "signature": {c.Tokens.Sign(c.token, uploadSubject(hash, expires))},
	}.Encode()}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		address.Scheme = "https"
	}
	present := image != "" && err == nil
	return writeJSON(w, http.StatusCreated, map[string]any{"present": present, "url": address.String()})
}

func (h *Handler) uploadForBuild(w http.ResponseWriter, r *http.Request) error {
	defer drain(r.Body)
	ctx, hash, query := r.Context(), r.PathValue("hash"), r.URL.Query()
	grant := h.Tokens.FindSigner(uploadSubject(hash, query.Get("expires")), query.Get("signature"))
	if expires, _ := strconv.ParseInt(query.Get("expires"), 10, 64); grant == nil || time.Now().Unix() > expires {
		return refuse(http.StatusUnauthorized, "the upload's address is wrong, or has expired; ask for another")
	}
	tokens.Accept(ctx, grant)
	c := &client{Handler: h, grant: grant}
	base, err := c.template(ctx, baseTemplate)
	if err != nil {
		return err
	}
	request := service.BuildRequest{Sandbox: base.Sandbox, Archive: blamingSender{r.Body}}
	request.Steps = func(ctx context.Context, b *build.Builder) (*build.Stage, error) {
		stage, err := b.From(ctx, "")
		if err != nil {
			return nil, err
		}
		return stage, stage.Copy(ctx, build.Copy{Sources: []string{"/"}, Target: uploadFolder})
	}
	image, err := c.Service.BuildImage(ctx, c.caller(), request)
	if failure, ok := errors.AsType[*build.Error](err); ok {
		return refuse(http.StatusBadRequest, "%v", failure)
	} else if err != nil {
		return err
	}
	if err := c.Service.SaveNote(ctx, c.caller(), uploadName(hash), []byte(image.Name), uploadLifetime); err != nil {
		return err
	}
	w.WriteHeader(http.StatusOK)
	return nil
}
