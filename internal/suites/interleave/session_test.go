package interleave

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

// frozenCode marks the notice of a session that has reached its point.
const frozenCode = "IL001"

// patience only turns a hang into a failure.
const patience = 2 * time.Minute

// A session is a connection whose statements may be left waiting.
type session struct {
	conn    *pgconn.PgConn
	reached chan string
}

func connect(t *testing.T, db *pgtest.DB) *session {
	t.Helper()
	s := &session{reached: make(chan string, 1)}
	config, err := pgconn.ParseConfig(db.URL)
	must(t, err)
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Code == frozenCode {
			s.reached <- notice.Message
		}
	}
	s.conn, err = pgconn.ConnectConfig(t.Context(), config)
	must(t, err)
	// A failed test may leave a statement running, and the socket is safe to close under it.
	socket := s.conn.Conn()
	t.Cleanup(func() { _ = socket.Close() })
	return s
}

// A call is SQL that has been sent. Its answer is the first value of its last row.
type call struct {
	session *session
	sql     string
	done    chan struct{}
	answer  string
	err     error
}

func (s *session) start(sql string) *call {
	c := &call{session: s, sql: sql, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		var results []*pgconn.Result
		results, c.err = s.conn.Exec(ctx, sql).ReadAll()
		for _, result := range results {
			if len(result.Rows) > 0 && len(result.Rows[0]) > 0 {
				c.answer = string(result.Rows[len(result.Rows)-1][0])
			}
		}
	}()
	return c
}

func (s *session) run(t *testing.T, sql string) string {
	t.Helper()
	return s.start(sql).wait(t)
}

func (c *call) wait(t *testing.T) string {
	t.Helper()
	<-c.done
	if c.err != nil {
		t.Fatalf("%s: %s", c.sql, pgtest.Describe(c.err))
	}
	return c.answer
}

func (c *call) expect(t *testing.T, answer string) {
	t.Helper()
	if got := c.wait(t); got != answer {
		t.Fatalf("got %q, want %q, from %s", got, answer, c.sql)
	}
}

// nothing is where a call queues that runs to its end.
const nothing = "nothing"

// placeSQL names the table that a session waits on. Two waits leave no table in pg_locks: for a row that
// is not committed, and for a stronger lock on a row that the session has, which only the lock row sees.
const placeSQL = `
	SELECT coalesce(
	  (SELECT coalesce(w.role, c.relname)
	   FROM pg_locks AS l JOIN pg_class AS c ON c.oid = l.relation
	     LEFT JOIN interleave.watched AS w ON w.relation = c.oid
	   WHERE l.pid = $1 AND (l.locktype = 'tuple' OR NOT l.granted) LIMIT 1),
	  (SELECT nullif(application_name, '') FROM pg_stat_activity WHERE pid = $1),
	  'lock_row')`

// blocks waits until the call has ended or is blocked by the holder, and says which.
func blocks(t *testing.T, observer *pgx.Conn, holder *session, c *call) bool {
	t.Helper()
	poll := time.NewTicker(2 * time.Millisecond)
	defer poll.Stop()
	for {
		select {
		case <-c.done:
			c.wait(t)
			return false
		case <-poll.C:
		}
		if pgtest.Value[bool](t, observer, "SELECT $2 = ANY (pg_blocking_pids($1))", c.session.conn.PID(), holder.conn.PID()) {
			return true
		}
	}
}

// queue returns the table on which the call comes to wait for the holder.
func (s *stage) queue(t *testing.T, c *call, holder *session) string {
	t.Helper()
	if !blocks(t, s.control, holder, c) {
		return nothing
	}
	return pgtest.Value[string](t, s.control, placeSQL, c.session.conn.PID())
}

// beside starts SQL in a session, and checks where it queues behind the holder.
func (s *stage) beside(t *testing.T, holder, in *session, sql, want string) *call {
	t.Helper()
	c := in.start(sql)
	if got := s.queue(t, c, holder); got != want {
		t.Fatalf("queues on %s, want %s: %s", got, want, sql)
	}
	return c
}

// A point is how many tables a transaction has written. Beyond those that it writes lies its commit.
type point int

const beforeCommit point = -1

// frozen is an open transaction of the first session that stands at a point.
type frozen struct {
	*call
	stage   *stage
	written []string
	// last is set when only the commit is left.
	last bool
}

func (s *stage) freeze(t *testing.T, at point, sql string) *frozen {
	t.Helper()
	s.exec(t, "SELECT pg_advisory_lock(1)")
	s.first.run(t, fmt.Sprintf("BEGIN; SET LOCAL interleave.point = '%d'", at))
	f := &frozen{call: s.first.start(sql), stage: s}
	select {
	case written := <-s.first.reached:
		f.written = strings.Fields(written)
	case <-f.done:
		f.wait(t)
		f.written, f.last = strings.Fields(s.first.run(t, "SELECT current_setting('interleave.written', true)")), true
	}
	t.Logf("frozen at point %d, having written %v", at, f.written)
	return f
}

func (f *frozen) wrote(table string) bool { return slices.Contains(f.written, table) }

// finish lets the transaction go on, checks its answer, and ends it with COMMIT or ROLLBACK.
func (f *frozen) finish(t *testing.T, answer, end string) {
	t.Helper()
	f.stage.exec(t, "SELECT pg_advisory_unlock(1)")
	f.expect(t, answer)
	f.session.run(t, end)
}

func (f *frozen) commit(t *testing.T, answer string) {
	t.Helper()
	f.finish(t, answer, "COMMIT")
}

// atEachPoint plays a scene from the seed rows once per point of the transaction that it freezes, and checks the outcome.
func (s *stage) atEachPoint(t *testing.T, scene func(point) *frozen) {
	t.Helper()
	s.scenes++
	for at := point(s.scenes % s.stride); ; at += point(s.stride) {
		s.reset(t)
		f := scene(at)
		s.checkExact(t)
		if f.last {
			if len(f.written) == 0 {
				t.Fatal("the frozen transaction wrote nothing")
			}
			// A reset is an ordinary write, so it leaves a wrong cell wrong.
			s.checkNone(t, s.cells)
			return
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(pgtest.Describe(err))
	}
}
