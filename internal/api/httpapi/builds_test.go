package httpapi_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/build"
)

func withDockerfile(t *testing.T, text string) string {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: "Dockerfile", Size: int64(len(text))}))
	_, err := archive.Write([]byte(text))
	require.NoError(t, errors.Join(err, archive.Close()))
	return packed.String()
}

func TestABuildAnswersWithItsImageOrItsLog(t *testing.T) {
	t.Parallel()
	onMachines(t, func(t *testing.T, s *testServer, image string) {
		const post = "POST /v1/images/build"
		named := withDockerfile(t, "FROM "+image+"\nARG A\nENV B=$A")
		built := decode[build.Image](t, s.do(alice, post+"?tag=a/b:1&arg=A%3D1,2", named), http.StatusOK)
		assert.Contains(t, built.Config.Env, "B=1,2")
		assert.Equal(t, http.StatusOK, s.do(alice, "GET /v1/images/config?image=a/b:1", nil).status)
		assert.Contains(t, s.do(alice, "GET /v1/images/tags", nil).body, built.Name)

		assert.JSONEq(t, `{"tags": []}`, s.do(bob, "GET /v1/images/tags", nil).body)
		refused(t, s.do(bob, "GET /v1/images/config?image="+built.Name, nil), http.StatusNotFound)
		refused(t, s.do(bob, "DELETE /v1/images/tags?tag=a/b:1", nil), http.StatusNotFound)
		assert.Equal(t, http.StatusNoContent, s.do(alice, "DELETE /v1/images/tags?tag=a/b:1", nil).status)

		assert.Equal(t, "query.sandbox", refused(t, s.do(narrow, post+"?sandbox=other", named), http.StatusForbidden))
		assert.Equal(t, "query.arg", refused(t, s.do(alice, post+"?arg=A", named), http.StatusUnprocessableEntity))
		assert.Equal(t, "body", refused(t, s.do(alice, post, "FROM "+image), http.StatusUnprocessableEntity))

		events := s.do(alice, post, withDockerfile(t, "FROM "+image+"\nRUN echo $((6 * 7)); false"), "Accept", "text/event-stream")
		assert.Regexp(t, `(?s)event: log\ndata: [^\n]*42\\n.*event: error\ndata: [^\n]*"kind":"failed","line":2`, events.body)
	})
}
