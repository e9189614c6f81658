package dashboard

import (
	"context"
	"net/http"
	"strings"

	"github.com/sandq/sandq/internal/audit"
)

// overview is the action of the routes that an open page polls, and that show no output or code.
const overview = "view-dashboard"

// actions names each route for the audit log. [API] panics if one is missing.
var actions = map[string]string{
	"GET workers": overview, "GET queues": overview, "GET batches": overview, "GET sessions": overview,
	"GET jobs": overview, "GET losses": overview, "GET samples": overview, "GET containers": overview,
	"GET usage": overview,

	"GET session": "get-session", "GET job": "get-job", "GET logs": "get-logs",
	"DELETE session": "close-session", "DELETE container": "remove-container",
	"POST cordon": "cordon-worker", "POST uncordon": "uncordon-worker", "POST drain": "drain-worker",
	"POST cancel-batch": "cancel-batch", "POST cancel-job": "cancel-job",
}

// Route describes a request under [PagePath] for the audit log. A routine one is worth a line only if it is refused.
func Route(r *http.Request) (pattern, action string, routine bool) {
	name, isAPI := strings.CutPrefix(r.URL.Path, APIPath)
	if !isAPI {
		return "", overview, true
	}
	action = actions[r.Method+" "+name]
	if action == "" {
		return "", "", false
	}
	return r.Method + " " + APIPath + name, action, action == overview
}

// noteTargets notes the parameters that name what a request is about.
func noteTargets(ctx context.Context, r *http.Request) {
	for parameter, name := range map[string]string{
		"key": "session_key", "tenant": "owner", "ref": "job_ref", "worker": "worker", "container": "container",
	} {
		audit.Note(ctx, name, query(r, parameter))
	}
	if strings.HasSuffix(r.URL.Path, "batch") {
		audit.Note(ctx, "batch", query(r, "id"))
	} else {
		audit.Note(ctx, "job", query(r, "id"))
	}
}
