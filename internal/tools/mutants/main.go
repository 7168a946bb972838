// Command mutants checks that the tests notice each of a list of planted faults.
// It builds them with go's -overlay, so it changes no file. Arguments choose mutants by name.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, names []string) error {
	chosen, err := choose(names)
	if err != nil {
		return err
	}
	w, err := newWorkshop(ctx)
	if err != nil {
		return err
	}
	defer os.RemoveAll(w.scratch)

	var failed []string
	for _, w.suite = range chosen {
		if err := w.checkUnmutated(ctx); err != nil {
			return fmt.Errorf("%s without a mutation: %w", w.suite.name, err)
		}
		fmt.Printf("passed  %s without a mutation\n", w.suite.name)
		for _, m := range w.suite.mutants {
			evidence, err := w.catch(ctx, m)
			switch {
			case ctx.Err() != nil:
				return ctx.Err()
			case err != nil:
				fmt.Printf("FAILED  %-31s %v\n", m.name, err)
				failed = append(failed, m.name)
			default:
				fmt.Printf("caught  %-31s %s\n", m.name, evidence)
			}
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("not caught: %s", strings.Join(failed, ", "))
	}
	return nil
}

// choose returns the suites that have mutants of these names, with only those.
func choose(names []string) ([]suite, error) {
	if len(names) == 0 {
		return suites, nil
	}
	var chosen []suite
	unknown := slices.Clone(names)
	for _, s := range suites {
		s.mutants = slices.DeleteFunc(slices.Clone(s.mutants), func(m mutant) bool { return !slices.Contains(names, m.name) })
		for _, m := range s.mutants {
			unknown = slices.DeleteFunc(unknown, func(name string) bool { return name == m.name })
		}
		if len(s.mutants) > 0 {
			chosen = append(chosen, s)
		}
	}
	if len(unknown) > 0 {
		return nil, fmt.Errorf("there is no mutant %q", unknown[0])
	}
	return chosen, nil
}

func (w workshop) checkUnmutated(ctx context.Context) error {
	if err := w.build(ctx, nil); err != nil {
		return err
	}
	patterns := []string{w.suite.control}
	for _, m := range w.suite.mutants {
		patterns = append(patterns, m.catcher)
	}
	failure, err := w.test(ctx, strings.Join(patterns, "|"))
	if failure != "" {
		return errors.New(failure)
	}
	return err
}

// catch returns the failure by which the tests notice a mutant.
func (w workshop) catch(ctx context.Context, m mutant) (string, error) {
	mutated, err := m.apply(w.root)
	if err != nil {
		return "", err
	}
	if err := w.build(ctx, mutated); err != nil {
		return "", err
	}
	if failure, err := w.test(ctx, w.suite.control); err != nil {
		return "", err
	} else if failure != "" {
		return "", fmt.Errorf("it breaks more than its rule: %s", failure)
	}
	failure, err := w.test(ctx, m.catcher)
	if err == nil && failure == "" {
		return "", fmt.Errorf("%s passes with it", m.catcher)
	}
	return failure, err
}
