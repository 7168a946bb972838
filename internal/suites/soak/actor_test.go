//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

// An actor does one thing after another on a connection of its own.
type actor struct {
	*soak
	name string
	// rest is the longest pause between two acts.
	rest time.Duration
	// act does something, and says what.
	act    func(*actor) (string, error)
	random *rand.Rand
	conn   *pgx.Conn
}

func (s *soak) actors() []*actor {
	const writerRest = 40 * time.Millisecond
	// Writers share no row, and only one SERIALIZABLE writer reads, so any failure is capture's.
	actors := []*actor{
		{name: "read committed", rest: writerRest, act: writer{0, "READ COMMITTED"}.write},
		{name: "repeatable read", rest: writerRest, act: writer{1, "REPEATABLE READ"}.write},
		{name: "serializable", rest: writerRest, act: writer{2, "SERIALIZABLE"}.write},
		{name: "serializable inserts", rest: 4 * writerRest, act: appendPair},
		{name: "serializable inserts", rest: 4 * writerRest, act: appendPair},
		{name: "live reader", rest: 100 * time.Millisecond, act: readLive},
		{name: "operator", rest: 200 * time.Millisecond, act: operate},
		{name: "partitioner", rest: time.Second, act: partition},
		{name: "installer", rest: 3 * time.Second, act: install},
		{name: "dumper", rest: 3 * time.Second, act: dump},
	}
	if !s.calm {
		actors = append(actors, &actor{name: "truncater", rest: 3 * time.Second, act: truncate})
	}
	if s.workersPerView == 1 {
		actors = append(actors, &actor{name: "reader", rest: 20 * time.Millisecond, act: read})
	}
	for _, a := range actors {
		a.soak = s
	}
	return actors
}

// run acts until the round ends. The only failure that it forgives is a connection lost to a crash.
func (a *actor) run(round context.Context) error {
	for round.Err() == nil {
		outages := a.outages.Load()
		lost, err := a.visit(round)
		if err != nil && (!lost || !a.downSince(outages)) {
			return err
		}
		pause(round, a.random, 100*time.Millisecond)
	}
	return nil
}

// visit acts on one connection, and says whether an error has cost that.
func (a *actor) visit(round context.Context) (lost bool, err error) {
	if a.conn, err = pgx.Connect(a.t.Context(), a.URL); err != nil {
		return true, err
	}
	defer a.conn.Close(a.t.Context())
	err = a.exec(fmt.Sprintf("SET statement_timeout = %d", patience.Milliseconds()))
	for err == nil && pause(round, a.random, a.rest) {
		var did string
		start := time.Now()
		if did, err = a.act(a); err == nil {
			a.tally.add(a.name+": "+did, time.Since(start))
		}
	}
	return a.conn.IsClosed() && !errors.Is(err, errWrong), err
}

// errWrong marks a wrong answer, which no crash excuses.
var errWrong = errors.New("wrong")

// exec sends each statement by itself, so that others can come between them.
func (a *actor) exec(statements ...string) error {
	for _, statement := range statements {
		if _, err := a.conn.Exec(a.t.Context(), statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// texts returns the rows of a query that gives one column.
func (a *actor) texts(query string) ([]string, error) {
	rows, _ := a.conn.Query(a.t.Context(), query) // Collecting reports the error.
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", query, err)
	}
	return texts, nil
}

// expectNone fails if a query gives rows.
func (a *actor) expectNone(query string) error {
	wrong, err := a.texts(query)
	if len(wrong) > 0 {
		return fmt.Errorf("%w: %s gives %v", errWrong, query, wrong)
	}
	return err
}
