package e2b

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
)

// A signed URL names no sandbox, so the access token of each live one is tried. Anybody can send such a
// URL, so the sandboxes are listed at most once in relistPause.
const relistPause = 500 * time.Millisecond

// signer is a sandbox with one of its access tokens.
type signer struct {
	sandbox *sandbox
	token   string
}

// signers caches them all.
type signers struct {
	mu  sync.Mutex // held while they are listed
	all []signer
	// began and ended are the times of the latest listing.
	began, ended time.Time
}

// signature is what the SDKs compute. expiry may be empty.
func signature(path, operation, user, token, expiry string) string {
	parts := []string{path, operation, user, token}
	if expiry != "" {
		parts = append(parts, expiry)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

// sandboxBySignature is for a transfer by a signed URL.
func (h *Handler) sandboxBySignature(r *http.Request) (*sandbox, error) {
	query, arrived, operation := r.URL.Query(), time.Now(), "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	path, user, expiry := query.Get("path"), query.Get("username"), query.Get("signature_expiration")
	if seconds, err := strconv.ParseInt(expiry, 10, 64); expiry != "" && err != nil {
		return nil, refuse(http.StatusBadRequest, "signature_expiration: must be a Unix time, in whole seconds")
	} else if expiry != "" && seconds < arrived.Unix() {
		return nil, refuse(http.StatusUnauthorized, "signature is already expired")
	}
	if strings.Contains(user, ":") { // or a path's signature could be cut into another path and user
		return nil, refuse(http.StatusBadRequest, "username: must have no colon in a signed URL")
	}
	given := []byte(strings.ReplaceAll(query.Get("signature"), " ", "+")) // some clients do not escape it
	for _, since := range []time.Time{{}, arrived} {
		all, err := h.signersSince(r.Context(), since)
		if err != nil {
			return nil, err
		}
		for _, one := range all {
			if one.sandbox.grant.Revoked() { // since it was listed
				continue
			}
			if subtle.ConstantTimeCompare([]byte(signature(path, operation, user, one.token, expiry)), given) == 1 {
				tokens.Accept(r.Context(), one.sandbox.grant)
				audit.NotePlace(r.Context(), &one.sandbox.session)
				return one.sandbox, nil
			}
		}
	}
	return nil, refuse(http.StatusUnauthorized, "invalid signature, or its sandbox has ended")
}

// signersSince returns a list that is no older than the given time.
func (h *Handler) signersSince(ctx context.Context, since time.Time) ([]signer, error) {
	cache := &h.signers
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if !cache.began.Before(since) {
		return cache.all, nil
	}
	if !fleet.Sleep(ctx, relistPause-time.Since(cache.ended)) {
		return nil, ctx.Err()
	}
	ctx, stop := context.WithTimeout(ctx, h.Patience)
	defer stop()
	began := time.Now()
	all, err := h.listSigners(ctx)
	cache.ended = time.Now()
	if err == nil {
		cache.all, cache.began = all, began
	}
	return all, err
}

func (h *Handler) listSigners(ctx context.Context) (all []signer, _ error) {
	listed := map[string]bool{}
	for _, grant := range h.grants() {
		if listed[grant.Tenant] {
			continue
		}
		listed[grant.Tenant] = true
		sessions, err := h.Service.Sessions(ctx, (&client{Handler: h, grant: grant}).caller())
		if err != nil {
			return nil, err
		}
		for _, session := range sessions {
			id := session.Identity.Session
			for grant, token := range h.Tokens.Signatures(grant.Tenant, id) {
				if s := (&client{Handler: h, grant: grant}).sandbox(id); s != nil {
					all = append(all, signer{s, token})
				}
			}
		}
	}
	return all, nil
}

// grants has one for each token, or the one that all share if there are none.
func (h *Handler) grants() []*tokens.Grant {
	if h.Tokens.Empty() {
		return []*tokens.Grant{tokens.Everything}
	}
	return h.Tokens.Grants()
}
