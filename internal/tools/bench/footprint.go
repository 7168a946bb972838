package main

import "context"

var (
	stateBytes  = quantity{name: "state", unit: bytes}
	hiddenBytes = quantity{name: "hidden tables", unit: bytes}
	logBytes    = quantity{name: "logs", unit: bytes}
	sourceBytes = quantity{name: "sources", unit: bytes}
	writeWAL    = quantity{name: "WAL per row of the write", unit: bytes}
	totalWAL    = quantity{name: "WAL per row of write and catch-up", unit: bytes}
)

var footprint = measure{
	name: "footprint", table: "space", about: "bytes of state, and of WAL per change",
	figures: []figure{
		stateOverSources,
		versus(bare, cost, writeWAL.of(oneRow), "WAL of a single-row INSERT, over the bare table's"),
		versus(bare, cost, totalWAL.of(oneRow), "the same with a drain of its own"),
		versus(bare, cost, writeWAL.of(thousandRows), "WAL per row of a 1,000-row INSERT, over the bare table's"),
		versus(bare, cost, totalWAL.of(thousandRows), "the same with a drain of its own"),
		versus(trigger, cost, totalWAL.of(thousandRows), "that over the trigger's"),
		versus(pgIVM, cost, totalWAL.of(thousandRows), "that over pg_ivm's"),
	},
	run: func(ctx context.Context, t *trial) error {
		if err := t.enter(ctx, t.shop(standard, revenue), trellisc, bare, trigger, pgIVM); err != nil {
			return err
		}
		if err := t.entrants[0].recordSizes(ctx, ""); err != nil {
			return err
		}
		// The first change of a page after a checkpoint logs all of it, so touch them all beforehand.
		if err := t.each(func(e *entrant) error {
			w := e.newOrders(e.customers)
			if _, err := e.timed(ctx, w.sql, w.args...); err != nil {
				return err
			}
			return e.exec(ctx, e.catchUp)
		}); err != nil {
			return err
		}
		return t.interleave(4*t.rounds, func(e *entrant, _ int) error {
			if err := e.recordWAL(ctx, thousandRows, 1000, e.thousandOrders()); err != nil {
				return err
			}
			return e.recordWAL(ctx, oneRow, 1, e.newOrder())
		})
	},
}

var stateOverSources = figure{
	label: "bytes of state over those of the sources", kind: cost,
	ours: series{trellisc.name, stateBytes}, theirs: series{trellisc.name, sourceBytes},
}

// recordSizes counts tables with their indexes. State is the targets and all of trellisc's own tables but the logs.
// The hidden tables are the state that is neither a target nor the core's.
func (e *entrant) recordSizes(ctx context.Context, label string) error {
	var state, hidden, logs, sources float64
	err := e.conn.QueryRow(ctx, `
		SELECT sum(size) FILTER (WHERE kind = 'state'), coalesce(sum(size) FILTER (WHERE kind = 'state' AND starts_with(nspname, 'trellis_')), 0),
		       sum(size) FILTER (WHERE kind = 'log'), sum(size) FILTER (WHERE kind = 'source')
		FROM (
		  SELECT nspname, pg_total_relation_size(c.oid) AS size, CASE
		    WHEN nspname = 'trellis_log' THEN 'log'
		    WHEN starts_with(nspname, 'trellis') OR c.oid IN (SELECT target FROM trellis.view) THEN 'state'
		    ELSE 'source' END AS kind
		  FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
		  WHERE relkind = 'r' AND (nspname = 'public' OR starts_with(nspname, 'trellis'))) AS tables`).Scan(&state, &hidden, &logs, &sources)
	e.record(stateBytes.of(label), state)
	e.record(hiddenBytes.of(label), hidden)
	e.record(logBytes.of(label), logs)
	e.record(sourceBytes.of(label), sources)
	return err
}

func (e *entrant) recordWAL(ctx context.Context, label string, rows float64, w write) error {
	var positions [3]float64
	for i, step := range []write{{}, w, {sql: e.catchUp}} {
		_, err := e.timed(ctx, step.sql, step.args...)
		if err != nil {
			return err
		}
		if positions[i], err = e.number(ctx, "SELECT pg_current_wal_insert_lsn() - '0/0'"); err != nil {
			return err
		}
	}
	e.record(writeWAL.of(label), (positions[1]-positions[0])/rows)
	e.record(totalWAL.of(label), (positions[2]-positions[0])/rows)
	return e.noteBuilds(ctx, label)
}
