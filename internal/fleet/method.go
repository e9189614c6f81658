package fleet

import (
	"context"
	"errors"
	"fmt"
)

// ErrLost means that a request may or may not have been carried out. One that fails with [ErrNoWorker] was not.
var ErrLost = errors.New("the request was lost")

// Method is something that a worker can be asked to do, with the types of its request and its reply. Both have a
// JSON form, and may be [Bulky]. Of a handler's errors, a caller can tell apart [ErrNotFound], [ErrConflict],
// [ErrNoRoom], [ErrPortClosed], [ErrLost] and a *jobs.FieldError.
type Method[Request, Reply any] struct{ Name string }

// None is the request or reply of a method that needs none.
type None struct{}

// Bulky is a pointer to a request or a reply with bytes that travel beside its JSON, and are never encoded.
type Bulky interface{ Bulk() *[]byte }

// Callee is a worker as its callers see it: a [Table] in this process, or a worker behind Redis.
type Callee interface {
	// Call takes pointers to the named method's request and reply. Use [Method.Call], which checks their types.
	Call(ctx context.Context, method string, request, reply any) error
}

// Call has the worker carry the request out, at most once unless it is repeatable. The work ends when the context does.
func (m Method[Request, Reply]) Call(ctx context.Context, worker Callee, request Request) (Reply, error) {
	var reply Reply
	err := worker.Call(ctx, m.Name, &request, &reply)
	return reply, err
}

// Handle sets the table's handler for the method.
func (m Method[Request, Reply]) Handle(table Table, handle func(context.Context, Request) (Reply, error)) {
	table[m.Name] = Handler{
		New: func() (any, any) { return new(Request), new(Reply) },
		Run: func(ctx context.Context, request, reply any) (err error) {
			*reply.(*Reply), err = handle(ctx, *request.(*Request))
			return err
		},
	}
}

// HandleRepeatable is Handle for a handler to which a request that comes twice does no harm. The worker then need
// not remember such requests or keep their answers, however many there are.
func (m Method[Request, Reply]) HandleRepeatable(table Table, handle func(context.Context, Request) (Reply, error)) {
	m.Handle(table, handle)
	handler := table[m.Name]
	handler.Repeatable = true
	table[m.Name] = handler
}

// Table has a worker's methods, by name. Nothing may change it once it is in use.
type Table map[string]Handler

// Handler is a method's implementation with its types erased.
type Handler struct {
	// New returns pointers to an empty request and reply, for Run.
	New func() (request, reply any)
	Run func(ctx context.Context, request, reply any) error
	// Repeatable is set by [Method.HandleRepeatable].
	Repeatable bool
}

// Find returns a method's handler.
func (t Table) Find(method string) (Handler, error) {
	handler, found := t[method]
	if !found {
		return handler, fmt.Errorf("this worker does not know the request %.80q", method)
	}
	return handler, nil
}

// Call implements [Callee].
func (t Table) Call(ctx context.Context, method string, request, reply any) error {
	handler, err := t.Find(method)
	if err != nil {
		return err
	}
	return handler.Run(ctx, request, reply)
}
