package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/service"
)

// Serve starts the HTTP API on loopback.
func Serve(ctx context.Context, behind service.Service) (url string, stop func() error, _ error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var server errgroup.Group
	server.Go(func() error { return httpapi.New(httpapi.Config{Service: behind}).Serve(ctx, listener) })
	return "http://" + listener.Addr().String(), func() error {
		cancel()
		return server.Wait()
	}, nil
}

// Request sends a request that must succeed. take, which may be nil, reads the answer.
func Request(ctx context.Context, method, url string, body io.Reader, take func(io.Reader) error) error {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode/100 != 2 {
		said, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s: %s", response.Status, said)
	} else if take != nil {
		return take(response.Body)
	}
	return nil
}

// Download saves what a URL has in a file.
func Download(ctx context.Context, url, name string) error {
	return Request(ctx, http.MethodGet, url, nil, func(body io.Reader) error { return Save(name, body) })
}

// Save writes a file.
func Save(name string, content io.Reader) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
