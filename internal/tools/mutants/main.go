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

// control must pass under every mutant. Otherwise SQL that does not even run would count as caught.
const control = "TestOneAtATime"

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

	if err := w.checkUnmutated(ctx, chosen); err != nil {
		return fmt.Errorf("without a mutation: %w", err)
	}
	fmt.Println("passed  the tests without a mutation")
	var failed []string
	for _, m := range chosen {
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
	if len(failed) > 0 {
		return fmt.Errorf("not caught: %s", strings.Join(failed, ", "))
	}
	return nil
}

func choose(names []string) ([]mutant, error) {
	if len(names) == 0 {
		return mutants, nil
	}
	var chosen []mutant
	for _, name := range names {
		at := slices.IndexFunc(mutants, func(m mutant) bool { return m.name == name })
		if at < 0 {
			return nil, fmt.Errorf("there is no mutant %q", name)
		}
		chosen = append(chosen, mutants[at])
	}
	return chosen, nil
}

func (w workshop) checkUnmutated(ctx context.Context, chosen []mutant) error {
	if err := w.build(ctx, nil); err != nil {
		return err
	}
	patterns := []string{control}
	for _, m := range chosen {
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
	if failure, err := w.test(ctx, control); err != nil {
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
