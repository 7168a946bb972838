// Bench measures what maintained views cost beside their peers. docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/trellisc/trellisc/internal/testkit/pgtest"
)

type options struct {
	url      string
	scale    float64
	rounds   int
	duration time.Duration
	// root is the repository's folder.
	root string
}

func main() {
	o := options{root: "."}
	only := flag.String("only", "", "run these `measures`, separated by commas; * matches any text")
	list := flag.Bool("list", false, "list the measures")
	write := flag.Bool("write", false, "rewrite the tables and chart of docs/performance.md from the saved results; measures only what -only names")
	flag.StringVar(&o.url, "url", "", "a superuser's `URL` for a server to use, in place of a throwaway one")
	flag.Float64Var(&o.scale, "scale", 1, "multiply the sizes by this; results are saved only at 1")
	flag.IntVar(&o.rounds, "rounds", 5, "timed rounds; quick measures take a multiple")
	flag.DurationVar(&o.duration, "duration", 20*time.Minute, "length of each steady run")
	flag.Parse()

	chosen, err := choose(*only)
	switch {
	case err != nil:
	case flag.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q: name measures with -only", flag.Arg(0))
	case !(o.scale > 0) || o.rounds < 1 || o.duration <= 0:
		err = errors.New("-scale, -rounds and -duration must be above zero")
	case *list:
		listMeasures(os.Stdout)
	default:
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		if !*write || *only != "" {
			err = run(ctx, os.Stdout, o, chosen)
		}
		if err == nil && *write {
			err = writePage(o.docs())
		}
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o options) docs() string { return filepath.Join(o.root, "docs") }

// run takes the measures in turn. One that fails does not keep the others from their figures.
func run(ctx context.Context, out io.Writer, o options, chosen []measure) (err error) {
	if _, err := loadResults(o.docs()); err != nil {
		return err
	}
	l, err := openLab(ctx, out, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.close()) }()
	fmt.Fprintln(out, l.machine)

	var failed []string
	results := map[string]result{}
	for _, m := range chosen {
		fmt.Fprintf(out, "\n%s: %s\n", m.name, m.about)
		began := time.Now()
		taken, err := l.take(ctx, m)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			fmt.Fprintln(out, "  failed:", pgtest.Describe(err))
			failed = append(failed, m.name)
			continue
		}
		r := result{Release: release, Machine: l.machine, Rounds: o.rounds, Medians: taken.medians()}
		if m.lasting {
			r.Rounds, r.Duration = 1, o.duration.String()
		}
		results[m.name] = r
		printFigures(out, m, r)
		taken.print(out)
		fmt.Fprintf(out, "  took %s\n", time.Since(began).Round(100*time.Millisecond))
		if o.scale == 1 {
			if err := saveResult(o.docs(), m.name, r); err != nil {
				return err
			}
		}
	}
	printEveryday(out, results)
	if len(failed) > 0 {
		return fmt.Errorf("these measures failed: %v", failed)
	}
	return nil
}
