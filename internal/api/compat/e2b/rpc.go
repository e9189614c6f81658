package e2b

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sandq/sandq/internal/audit"
)

// jsonCodec lets Connect carry plain structs. The SDKs speak only protobuf's JSON
// form, whose few rules the structs' tags follow, so nothing is generated.
type jsonCodec string

func (c jsonCodec) Name() string                        { return string(c) }
func (jsonCodec) Marshal(message any) ([]byte, error)   { return json.Marshal(message) }
func (jsonCodec) Unmarshal(data []byte, into any) error { return json.Unmarshal(data, into) }

var rpcOptions = connect.WithHandlerOptions(
	connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
	connect.WithReadMaxBytes(int(maxRequest)),
	connect.WithCompression("gzip", nil, nil), // frames are small, and E2B's own server does not compress them
)

var codes = map[int]connect.Code{
	http.StatusBadRequest:            connect.CodeInvalidArgument,
	http.StatusUnauthorized:          connect.CodeUnauthenticated,
	http.StatusForbidden:             connect.CodePermissionDenied,
	http.StatusNotFound:              connect.CodeNotFound,
	http.StatusConflict:              connect.CodeAlreadyExists,
	http.StatusRequestEntityTooLarge: connect.CodeInvalidArgument,
	http.StatusTooManyRequests:       connect.CodeResourceExhausted,
	http.StatusNotImplemented:        connect.CodeUnimplemented,
	http.StatusBadGateway:            connect.CodeUnavailable,
	http.StatusServiceUnavailable:    connect.CodeUnavailable,
	http.StatusInsufficientStorage:   connect.CodeResourceExhausted,
}

func (h *Handler) rpcError(ctx context.Context, err error) error {
	if _, chosen := errors.AsType[*connect.Error](err); chosen || err == nil {
		return err
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return timedOut()
	}
	answer := h.refusalFor(ctx, err)
	audit.Fail(ctx, answer.Status) // a stream has the status 200 even so
	if code, known := codes[answer.Status]; known {
		return connect.NewError(code, answer)
	}
	return connect.NewError(connect.CodeInternal, answer)
}

func timedOut() error {
	return connect.NewError(connect.CodeDeadlineExceeded, errors.New("the call ran past its timeout"))
}

// timeLeft is zero for a call with no timeout.
func timeLeft(ctx context.Context) time.Duration {
	if deadline, set := ctx.Deadline(); set {
		return max(time.Until(deadline), time.Millisecond)
	}
	return 0
}

// rpcCall is what a method knows besides its message.
type rpcCall struct {
	*sandbox
	// user is empty for the sandbox's default one.
	user   string
	header http.Header
}

type rpcCallKey struct{}

func rpcCallOf(ctx context.Context) *rpcCall { return ctx.Value(rpcCallKey{}).(*rpcCall) }

// followers may be read late: the SDKs read a background command's stream only once they wait for it.
var followers = []string{"/process.Process/Start", "/process.Process/Connect"}

// rpc checks the caller before Connect reads anything.
func (h *Handler) rpc(procedure string, method http.Handler) {
	h.register("POST "+procedure, func(w http.ResponseWriter, r *http.Request) {
		call, err := h.admitRPC(r)
		if err != nil {
			_ = connect.NewErrorWriter(rpcOptions).Write(w, r, h.rpcError(r.Context(), err))
			return
		}
		if paced, ok := w.(interface{ AllowStalls(tenant string) }); ok && slices.Contains(followers, procedure) {
			paced.AllowStalls(call.grant.Tenant)
		}
		method.ServeHTTP(flushing{w}, r.WithContext(context.WithValue(r.Context(), rpcCallKey{}, call)))
	})
}

func (h *Handler) admitRPC(r *http.Request) (*rpcCall, error) {
	s, err := h.sandboxByToken(r)
	if err != nil {
		return nil, err
	}
	body, err := h.ReadBody(r.Context(), maxRequest)
	if err != nil {
		return nil, err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	name, _, _ := r.BasicAuth()
	user, err := s.user(r.Context(), name)
	return &rpcCall{s, user, r.Header}, err
}

// flushing gives Connect the [http.Flusher] that the server's own wrapper hides.
type flushing struct{ http.ResponseWriter }

func (f flushing) Flush() { _ = http.NewResponseController(f.ResponseWriter).Flush() }

func unary[In, Out any](h *Handler, procedure string, method func(*rpcCall, context.Context, *In) (*Out, error)) {
	h.rpc(procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, request *In) (*Out, error) {
		response, err := method(rpcCallOf(ctx), ctx, request)
		return response, h.rpcError(ctx, err)
	}, rpcOptions))
}

func streaming[In, Out any](
	h *Handler, procedure string, method func(*rpcCall, context.Context, *In, func(*Out) error) error,
) {
	h.rpc(procedure, connect.NewServerStreamHandlerSimple(procedure,
		func(ctx context.Context, request *In, stream *connect.ServerStream[Out]) error {
			return h.rpcError(ctx, method(rpcCallOf(ctx), ctx, request, stream.Send))
		}, rpcOptions))
}

type empty struct{}

// refuseRPC names a method that sandq lacks.
func (h *Handler) refuseRPC(procedure string, why error) {
	h.rpc(procedure, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = connect.NewErrorWriter(rpcOptions).Write(w, r, h.rpcError(r.Context(), why))
	}))
}
