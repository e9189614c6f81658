package e2b

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/sandq/sandq/internal/inside"
)

// maxParts bounds the files of one upload, whose answer is held in memory.
const maxParts = 10_000

func (h *Handler) filesFor(r *http.Request) (none inside.Files, _ error) {
	find := h.sandboxByToken
	if r.URL.Query().Has("signature") {
		find = h.sandboxBySignature
	}
	s, err := find(r)
	if err != nil {
		return none, err
	}
	user, err := s.user(r.Context(), r.URL.Query().Get("username"))
	return s.inside().Files(user), err
}

func (h *Handler) download(w http.ResponseWriter, r *http.Request) error {
	files, err := h.filesFor(r)
	if err != nil {
		return err
	}
	content, _, err := files.Read(r.Context(), r.URL.Query().Get("path"))
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
	if _, err := io.Copy(w, content); err != nil {
		panic(http.ErrAbortHandler) // so that part of the file is not taken for all of it
	}
	return nil
}

type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// metadataOf has lower-case keys, since the case of a header's name means nothing.
func metadataOf(header http.Header) map[string]string {
	metadata := map[string]string{}
	for name := range header {
		if key, found := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); found {
			metadata[key] = header.Get(name)
		}
	}
	return metadata
}

func (h *Handler) upload(w http.ResponseWriter, r *http.Request) error {
	defer drain(r.Body)
	files, err := h.filesFor(r)
	if err != nil {
		return err
	}
	all, metadata := []written{}, metadataOf(r.Header)
	err = eachFile(r, func(path string, content io.Reader) error {
		if len(all) == maxParts {
			return refuse(http.StatusRequestEntityTooLarge, "an upload has at most %d files", maxParts)
		}
		if user := r.URL.Query().Get("username"); user != "" && user != "root" && strings.HasPrefix(path, "/") {
			// As at E2B, missing folders need no permission: slime writes in /workspace as a new user.
			// Any failure that matters is the write's too.
			_, _ = files.MakeFolderAnywhere(r.Context(), path[:strings.LastIndex(path, "/")+1])
		}
		saved, err := files.WriteWithMetadata(r.Context(), path, blamingSender{content}, metadata)
		all = append(all, written{saved.Name, "file", saved.Path, saved.Metadata})
		return err
	})
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, all)
}

// eachFile reads a raw body, or the parts named "file" of a form.
func eachFile(r *http.Request, save func(path string, content io.Reader) error) (err error) {
	body, path := io.Reader(r.Body), r.URL.Query().Get("path")
	switch encoding := r.Header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return badBody(err)
		}
	default:
		return refuse(http.StatusBadRequest, "Content-Encoding: %.40q is not gzip", encoding)
	}
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind == "application/octet-stream" {
		return save(path, body)
	} else if kind != "multipart/form-data" {
		return refuse(http.StatusBadRequest, "Content-Type: must be application/octet-stream or multipart/form-data")
	}
	for parts := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := parts.NextRawPart()
		if err == io.EOF { // a wrapped one is a form that was cut short
			return nil
		} else if err != nil {
			return badBody(err)
		}
		// The file's name is its whole path, of which part.FileName keeps only the end.
		if _, names, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")); names["name"] == "file" {
			if err := save(cmp.Or(path, names["filename"]), part); err != nil {
				return err
			}
		}
	}
}

func badBody(err error) error { return refuse(http.StatusBadRequest, "body: %.200v", err) }

// blamingSender tells a broken body from a fault of the server's.
type blamingSender struct{ io.Reader }

func (b blamingSender) Read(data []byte) (int, error) {
	n, err := b.Reader.Read(data)
	if err != nil && !errors.Is(err, io.EOF) {
		err = badBody(err)
	}
	return n, err
}
