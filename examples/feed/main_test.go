package main

import (
	"bufio"
	"context"
	_ "embed"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

var (
	//go:embed schema.sql
	schema string
	//go:embed view.sql
	standings string
	//go:embed feed.sql
	triggers string
)

func TestAClientGetsTheRowsAndThenTheirChanges(t *testing.T) {
	t.Parallel()
	f := viewtest.New(t, schema, standings)
	f.Step(t, "INSERT INTO scores (player, points) VALUES ('ann', 30);"+triggers)
	server := httptest.NewServer(feed{f.URL})
	t.Cleanup(server.Close)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	response, err := server.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	want := func(event, data string) {
		t.Helper()
		for _, line := range []string{"event:" + event, "data:" + data, ""} {
			if !lines.Scan() || strings.ReplaceAll(lines.Text(), " ", "") != line {
				t.Fatalf("the client got %q (%v), want %q", lines.Text(), lines.Err(), line)
			}
		}
	}

	want("snapshot", `[{"place":1,"player":"ann","points":30}]`)
	f.Step(t, "UPDATE scores SET points = 35")
	want("change", `{"id":2,"op":"UPDATE","old":{"player":"ann","points":30,"place":1},"new":{"player":"ann","points":35,"place":1}}`)
	f.Exec(t, "TRUNCATE standings")
	want("change", `{"id":3,"op":"TRUNCATE","old":null,"new":null}`)
	f.Drain(t)
	want("change", `{"id":4,"op":"INSERT","old":null,"new":{"player":"ann","points":35,"place":1}}`)
}
