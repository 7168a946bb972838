package monitor_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/monitor"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
	"github.com/trellisc/trellisc/runtime"
)

func TestARuntimeThatHearsNothingIsNotHealthy(t *testing.T) {
	rt, err := runtime.New(pgtest.Database(t).Pool, runtime.Config{})
	if err != nil {
		t.Fatal(err)
	}
	handler := monitor.Handler(rt, slog.New(slog.DiscardHandler))
	for _, c := range []struct {
		path   string
		status int
		text   string
	}{
		{"/healthz", http.StatusServiceUnavailable, "no answer"},
		{"/metrics", http.StatusOK, "\ntrellis_up 0\n"},
	} {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, c.path, nil))
		if response.Code != c.status || !strings.Contains(response.Body.String(), c.text) {
			t.Errorf("%s answers %d:\n%s", c.path, response.Code, response.Body)
		}
	}
}

func TestAMetricSaysWhenALiveViewRunsItsQuery(t *testing.T) {
	f := viewtest.New(t, "CREATE TABLE t (n integer);", "SET trellis.live = on; CREATE VIEW v AS SELECT count(*) FROM t;")
	rt, err := runtime.New(f.Pool, runtime.Config{})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"1", "0"} {
		response := httptest.NewRecorder()
		monitor.Handler(rt, slog.New(slog.DiscardHandler)).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		if !strings.Contains(response.Body.String(), `trellis_view_live_runs_query{view="public.v"} `+want) {
			t.Errorf("want %s in:\n%s", want, response.Body)
		}
		f.Drain(t)
	}
}
