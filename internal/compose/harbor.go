package compose

import (
	"cmp"
	"strconv"
)

// HarborMain is the service in which a Harbor task's agent works.
const HarborMain = "main"

// nowhere is the host's path of Harbor's log folders. A session has no host, so their mounts are left out.
const nowhere = "/nowhere"

// Harbor describes the service that Harbor generates, from the task's settings.
type Harbor struct {
	Image      string  `json:"image,omitempty" doc:"Without one, the folder's Dockerfile is built."`
	Dockerfile bool    `json:"dockerfile,omitempty" doc:"Whether the folder has one."`
	CPUs       float64 `json:"cpus,omitempty"`
	MemoryMB   int64   `json:"memory_mb,omitempty"`
}

func (h *Harbor) base() map[string]any {
	main := map[string]any{"command": []any{"sh", "-c", "sleep infinity"}}
	if h.Image != "" {
		main["image"] = h.Image
	} else if h.Dockerfile {
		main["build"] = map[string]any{"context": "."}
	}
	return map[string]any{"services": map[string]any{HarborMain: main}}
}

// variables are those that a task's file may use. Older tasks repeat the generated service with them.
func (h *Harbor) variables() map[string]string {
	return map[string]string{
		"CONTEXT_DIR": ".", "TEST_DIR": "/tests", "NETWORK_MODE": "bridge",
		"MAIN_IMAGE_NAME": cmp.Or(h.Image, HarborMain), "PREBUILT_IMAGE_NAME": h.Image,
		"CPUS": strconv.FormatFloat(h.CPUs, 'f', -1, 64), "MEMORY": strconv.FormatInt(h.MemoryMB, 10) + "M",
		"HOST_VERIFIER_LOGS_PATH": nowhere, "ENV_VERIFIER_LOGS_PATH": "/logs/verifier",
		"HOST_AGENT_LOGS_PATH": nowhere, "ENV_AGENT_LOGS_PATH": "/logs/agent",
		"HOST_ARTIFACTS_PATH": nowhere, "ENV_ARTIFACTS_PATH": "/logs/artifacts",
	}
}
