package service_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestABatchsImageDoesNotWaitBehindPullsAhead(t *testing.T) {
	stalled := make(chan struct{}, 1000)
	registry := testenv.StartRegistry(t, func(_ http.ResponseWriter, _ *http.Request, image string) bool {
		if strings.HasPrefix(image, "missing") {
			stalled <- struct{}{}
			<-t.Context().Done()
		}
		return true
	})
	definition := sandbox.Default(jobs.DefaultSandbox)
	definition.Image, definition.Spares = testenv.Image(t, "python"), new(0)
	definition.AllowedImages = []string{registry.Address + "/*:*"}
	embedded, err := service.OpenEmbedded(t.Context(), &config.Config{Sandboxes: []sandbox.Definition{definition}},
		pool.Config{Host: sandbox.Host{Instance: testenv.Instance(t)}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, embedded.Close()) })

	var ahead []string
	for i := range 1000 {
		ahead = append(ahead, fmt.Sprintf("%s/missing%d", registry.Address, i))
	}
	_, err = embedded.Images(t.Context(), service.Caller{}, "", ahead)
	require.NoError(t, err)
	testenv.Receive(t, stalled)

	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	require.NoError(t, embedded.AwaitImage(ctx, jobs.DefaultSandbox, registry.Address+"/wanted"))
	assert.True(t, registry.Has("wanted"))
}
