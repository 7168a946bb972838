//go:build slow

package cron_test

import (
	_ "embed"
	"strings"
	"testing"
	"time"

	"github.com/trellisc/trellisc/examples/shop"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

//go:embed schedule.sql
var schedule string

const views = `
CREATE VIEW revenue AS
SELECT c.region, sum(o.amount) AS revenue FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY c.region;
CREATE VIEW shares AS SELECT id, 100 / (amount - 1) AS share FROM orders;`

// run is a row of cron.job_run_details.
type run struct{ Status, Message string }

// scheduler is a server whose pg_cron has the example's jobs.
type scheduler struct {
	*viewtest.Fixture
	server *pgtest.Server
}

func newScheduler(t *testing.T, settings ...string) scheduler {
	t.Helper()
	server := pgtest.ClusterWithPgCron(t, settings...)
	db := server.Database(t)
	if err := server.Restart(t.Context(), "cron.database_name="+db.Name); err != nil {
		t.Fatal(err)
	}
	db.ExecSuper(t, "CREATE EXTENSION pg_cron; GRANT USAGE ON SCHEMA cron TO "+db.Name)
	db.Exec(t, shop.Schema)
	s := scheduler{viewtest.Install(t, db, shop.Schema, views), server}
	// No job may start by the clock, so that each run is one that the test has asked for.
	db.ExecSuper(t, "SET ROLE "+db.Name+";"+schedule+"RESET ROLE; UPDATE cron.job SET active = false")
	return s
}

// fire runs a job once. It makes the job one for the server's start, which saves waiting for the next minute.
func (s scheduler) fire(t *testing.T, job string) run {
	t.Helper()
	const newest = "SELECT coalesce(max(runid), 0) FROM cron.job_run_details"
	before := pgtest.Value[int64](t, s.Pool, newest)
	// pg_cron looks elsewhere while the job is changed, or it might run it before the restart too.
	if err := s.server.Restart(t.Context(), "cron.database_name=postgres"); err != nil {
		t.Fatal(err)
	}
	s.ExecSuper(t, "UPDATE cron.job SET schedule = '@reboot', active = jobname = '"+job+"'")
	if err := s.server.Restart(t.Context(), "cron.database_name="+s.Name); err != nil {
		t.Fatal(err)
	}
	s.Pool.Reset()
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		ended := pgtest.Values[run](t, s.Pool, `
			SELECT ROW(status, return_message) FROM cron.job_run_details WHERE runid > $1 AND status IN ('succeeded', 'failed')`, before)
		if len(ended) > 0 {
			return ended[0]
		}
	}
	t.Fatalf("%s did not run:\n%s", job, s.server.Log())
	return run{}
}

func (s scheduler) succeed(t *testing.T, job string) {
	t.Helper()
	if got := s.fire(t, job); got.Status != "succeeded" {
		t.Fatalf("%s: %+v", job, got)
	}
}

func TestSlowPgCronDrains(t *testing.T) {
	for mode, setting := range map[string]string{"connection": "cron.host=127.0.0.1", "background worker": "cron.use_background_workers=on"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newScheduler(t, setting)
			s.Exec(t, "INSERT INTO customers VALUES (1, 'north'), (2, 'south'); INSERT INTO orders (customer_id, amount) VALUES (1, 10), (2, 5)")
			s.succeed(t, "trellis-drain")
			s.Check(t)

			s.Exec(t, "UPDATE customers SET region = 'south'; INSERT INTO orders (customer_id, amount) VALUES (1, 20)")
			s.succeed(t, "trellis-drain")
			s.Check(t)

			// A drain only warns of a row that it cannot compute, so the job's status does not show it.
			s.Exec(t, "INSERT INTO orders (customer_id, amount) VALUES (1, 1)")
			s.succeed(t, "trellis-drain")
			if held := pgtest.Value[int](t, s.Pool, "SELECT count(*) FROM trellis.held"); held != 1 {
				t.Errorf("%d rows are held, want 1", held)
			}

			s.ExecSuper(t, "UPDATE cron.job_run_details SET end_time = now() - interval '3 days' WHERE runid = 1")
			s.succeed(t, "trellis-drain-history")
			if kept := pgtest.Value[int](t, s.Pool, "SELECT count(*) FROM cron.job_run_details WHERE command LIKE 'CALL%'"); kept != 2 {
				t.Errorf("the history has %d drains, want the 2 recent ones", kept)
			}

			s.Exec(t, "SELECT cron.schedule('two', '@reboot', 'SET statement_timeout = 0; CALL trellis.drain()')")
			if got := s.fire(t, "two"); got.Status != "failed" || !strings.Contains(got.Message, "commits as it goes") {
				t.Errorf("a job of two statements ends as %+v", got)
			}
		})
	}
}
