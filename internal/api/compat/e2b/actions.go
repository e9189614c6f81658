package e2b

import (
	"net/http"
	"strings"
)

// actions names each route for the audit log, as sandq's own API names the nearest of its routes.
var actions = map[string]string{
	"POST /sandboxes":                      "create-session",
	"POST /v2/sandboxes":                   "create-session",
	"GET /sandboxes":                       "list-sessions",
	"GET /v2/sandboxes":                    "list-sessions",
	"POST /sandboxes/{sandbox}/connect":    "connect-session",
	"POST /v2/sandboxes/{sandbox}/connect": "connect-session",
	"GET /sandboxes/{sandbox}":             "get-session",
	"DELETE /sandboxes/{sandbox}":          "close-session",
	"POST /sandboxes/{sandbox}/timeout":    "extend-session",
	"POST /sandboxes/{sandbox}/pause":      "pause-session",
	"POST /sandboxes/{sandbox}/resume":     "resume-session",
	"PUT /sandboxes/{sandbox}/network":     "set-network",
	"GET /sandboxes/{sandbox}/metrics":     "get-metrics",
	"POST /sandboxes/{sandbox}/snapshots":  "create-snapshot",
	"POST /sandboxes/{sandbox}/fork":       "fork-session",
	"GET /snapshots":                       "list-snapshots",
	"GET /health":                          "health",

	"GET /templates/aliases/{template}":               "get-template",
	"POST /v3/templates":                              "request-build",
	"POST /v2/templates/{template}/builds/{build}":    "build-image",
	"GET /templates/{template}/builds/{build}/status": "get-build",
	"GET /templates/{template}/files/{hash}":          "request-build-upload",
	"PUT /templates/{template}/files/{hash}":          "upload-for-build",
	"DELETE /templates/{template...}":                 "delete-tag",

	"POST /execute":                    "submit-job",
	"POST /contexts":                   "create-context",
	"GET /contexts":                    "list-contexts",
	"POST /contexts/{context}/restart": "restart-context",
	"DELETE /contexts/{context}":       "remove-context",

	"POST /process.Process/Start":       "start-process",
	"POST /process.Process/Connect":     "follow-process",
	"POST /process.Process/List":        "list-processes",
	"POST /process.Process/SendInput":   "write-stdin",
	"POST /process.Process/CloseStdin":  "write-stdin",
	"POST /process.Process/StreamInput": "write-stdin",
	"POST /process.Process/SendSignal":  "signal-process",
	"POST /process.Process/Update":      "resize-terminal",

	"GET /files":                                   "download-file",
	"POST /files":                                  "upload-file",
	"POST /filesystem.Filesystem/Stat":             "stat-file",
	"POST /filesystem.Filesystem/ListDir":          "list-folder",
	"POST /filesystem.Filesystem/MakeDir":          "make-folder",
	"POST /filesystem.Filesystem/Move":             "move-file",
	"POST /filesystem.Filesystem/Remove":           "remove-file",
	"POST /filesystem.Filesystem/WatchDir":         "watch-folder",
	"POST /filesystem.Filesystem/CreateWatcher":    "watch-folder",
	"POST /filesystem.Filesystem/GetWatcherEvents": "read-watcher",
	"POST /filesystem.Filesystem/RemoveWatcher":    "remove-watcher",
}

// register panics for a route that the audit log would have no name for. A pattern with no method only refuses.
func (h *Handler) register(pattern string, serve http.HandlerFunc) {
	if actions[pattern] == "" && !strings.HasPrefix(pattern, "/") {
		panic("give the route " + pattern + " an action")
	}
	h.mux.HandleFunc(pattern, serve)
}

// Route returns the pattern and the action of a request's route. Both are empty for one that sandq does not offer.
func (h *Handler) Route(r *http.Request) (pattern, action string) {
	_, pattern = h.mux.Handler(r)
	if actions[pattern] == "" { // for a redirection, the mux gives the request's own path
		return "", ""
	}
	return pattern, actions[pattern]
}
