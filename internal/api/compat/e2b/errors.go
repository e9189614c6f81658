package e2b

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
)

// refusal is also the body of an error.
type refusal struct {
	Status  int    `json:"code"`
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// errGone has the status by which the SDKs know a sandbox that has ended.
var errGone = refuse(http.StatusBadGateway, "the sandbox was killed or reached its end of life")

func notOffered(feature, instead string) error {
	return refuse(http.StatusNotImplemented, "sandq does not offer %s: %s", feature, instead)
}

var statuses = []struct {
	status int
	errs   []error
}{
	{http.StatusBadRequest, []error{inside.ErrIsFolder, inside.ErrNotFolder, inside.ErrNotEmpty}},
	{http.StatusNotFound, []error{inside.ErrNoProcess, inside.ErrEnded, fs.ErrNotExist}},
	{http.StatusForbidden, []error{fs.ErrPermission}},
	{http.StatusConflict, []error{fs.ErrExist, inside.ErrTaken}},
	{http.StatusRequestEntityTooLarge, []error{inside.ErrTooLarge}},
	{http.StatusTooManyRequests, []error{inside.ErrBusy}},
	{http.StatusServiceUnavailable, []error{inside.ErrUnreachable}},
	{http.StatusInsufficientStorage, []error{inside.ErrNoSpace}},
}

func (h *Handler) refusalFor(ctx context.Context, err error) *refusal {
	if errors.Is(err, inside.ErrNoSession) {
		err = errGone
	} else if errors.Is(err, fleet.ErrPaused) {
		err = errPaused
	}
	if chosen, ok := errors.AsType[*refusal](err); ok {
		return chosen
	}
	if field, ok := errors.AsType[*jobs.FieldError](err); ok {
		return &refusal{http.StatusBadRequest, field.Error()}
	}
	for _, row := range statuses {
		for _, kind := range row.errs {
			if errors.Is(err, kind) {
				return &refusal{row.status, err.Error()}
			}
		}
	}
	status, message := h.Explain(ctx, err)
	return &refusal{status, message}
}

func (h *Handler) writeError(w http.ResponseWriter, r *http.Request, err error) {
	answer := h.refusalFor(r.Context(), err)
	_ = writeJSON(w, answer.Status, answer)
}

// addRefusals names what E2B has and sandq lacks.
func (h *Handler) addRefusals() {
	for pattern, err := range map[string]error{
		"/volumes":       errVolumes,
		"/volumes/":      errVolumes,
		"/sandboxes/":    errOtherRoute,
		"/v2/sandboxes/": errOtherRoute,
		"/templates":     errOtherRoute,
		"/templates/":    errOtherRoute,
	} {
		h.control(pattern, func(*client, http.ResponseWriter, *http.Request) error { return err })
	}
}

var (
	errVolumes    = notOffered("volumes", "give the sandbox a workspace in sandq.yaml")
	errOtherRoute = notOffered("this route of E2B's API", "docs/agents/e2b.md lists those that it does")
)
