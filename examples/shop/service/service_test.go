package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/examples/shop/views"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime/viewtest"
)

func TestService(t *testing.T) {
	db := pgtest.Database(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- serve(ctx, db.Pool, listener) }()
	defer func() {
		stop()
		if err := <-stopped; err != nil {
			t.Errorf("the service ended with: %v", err)
		}
	}()

	for _, step := range []struct {
		request, body string
		status        int
		want          string
	}{
		{"GET /revenue", "", 200, `[]`},
		{"POST /customers", `{"id":1,"region":"north"}`, 200, `{"id":1,"region":"north"}`},
		{"POST /orders", `{"customer_id":1,"amount":19.99}`, 200, `{"id":1,"customer_id":1,"amount":19.99}`},
		{"POST /orders", `{"customer_id":2,"amount":5.01}`, 200, `"id":2`},
		{"GET /revenue", "", 200, `[{"region":"north","orders":1,"revenue":19.99},{"region":null,"orders":1,"revenue":5.01}]`},
		{"POST /customers", `{"id":2,"region":"north"}`, 200, `"id":2`},
		{"GET /revenue", "", 200, `[{"region":"north","orders":2,"revenue":25.00}]`},
		{"GET /revenue/north", "", 200, `{"region":"north","orders":2,"revenue":25.00}`},
		{"GET /revenue/south", "", 404, "not found"},
		{"POST /orders", `{"customer_id":1,"amount":-1}`, 400, "check constraint"},
		{"POST /orders", `{`, 400, "JSON"},
	} {
		status, got := call(t, listener.Addr(), step.request, step.body)
		if status != step.status || !strings.Contains(got, step.want) {
			t.Fatalf("%s %s gives %d %s, want %d %s", step.request, step.body, status, got, step.status, step.want)
		}
	}
	viewtest.Exact(t, db.Pool, views.All...)
}

func call(t *testing.T, server net.Addr, line, body string) (int, string) {
	t.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+server.String()+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}
