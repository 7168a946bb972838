package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// trial is one run of a measure: its entrants, and the samples taken of them.
type trial struct {
	*lab
	entrants []*entrant
	samples  samples
	// warming is set during the round whose samples are thrown away.
	warming bool
}

// take runs a measure and checks every entrant's result.
func (l *lab) take(ctx context.Context, m measure) (_ samples, err error) {
	t := &trial{lab: l, samples: samples{}}
	defer func() {
		for _, e := range t.entrants {
			e.disconnect()
			err = errors.Join(err, l.drop(e.database))
		}
	}()
	if err := m.run(ctx, t); err != nil {
		return nil, err
	}
	if err := t.each(func(e *entrant) error { return e.check(ctx) }); err != nil {
		return nil, err
	}
	for _, f := range m.figures {
		for _, s := range f.series() {
			if len(t.samples[s]) == 0 && t.offers(s.who) {
				return nil, fmt.Errorf("took no sample of %s", s)
			}
		}
	}
	return t.samples, nil
}

func (t *trial) offers(contestant string) bool { return contestant != pgIVM.name || t.hasIVM }

// enter gives each contestant that the server offers its own copy of the data, with the views built.
func (t *trial) enter(ctx context.Context, w workload, contestants ...contestant) error {
	for _, c := range contestants {
		if !t.offers(c.name) {
			continue
		}
		database, err := t.copyOf(ctx, w.dataSet)
		if err != nil {
			return err
		}
		e := &entrant{trial: t, name: c.name, workload: w, database: database}
		t.entrants = append(t.entrants, e)
		if err := e.setUp(ctx, c); err != nil {
			return fmt.Errorf("set up %s: %w", c.name, err)
		}
	}
	return nil
}

func (t *trial) each(do func(*entrant) error) error { return inTurn(t.entrants, do) }

func inTurn(entrants []*entrant, do func(*entrant) error) error {
	for _, e := range entrants {
		if err := do(e); err != nil {
			return fmt.Errorf("%s: %w", e.name, err)
		}
	}
	return nil
}

// interleave gives every entrant a turn in each round, and each round another goes first. Round 0 only warms up.
func (t *trial) interleave(rounds int, turn func(e *entrant, round int) error) error {
	for round := range rounds + 1 {
		t.warming = round == 0
		first := round % len(t.entrants)
		order := slices.Concat(t.entrants[first:], t.entrants[:first])
		if err := inTurn(order, func(e *entrant) error { return turn(e, round) }); err != nil {
			return err
		}
	}
	return nil
}
