package runtime

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Config configures a Runtime. The zero value works.
type Config struct {
	// Views are the views to install and maintain, usually All of a generated
	// package. Without any, the runtime maintains every view in the database.
	Views []View
	// Workers is the most connections on which Run applies changes at once.
	// The default is half of the pool, so that the application keeps the rest.
	Workers int
	// WorkersPerView is how many pages of one view may run at once, in all
	// processes together. It is stored with the views; zero leaves what is
	// stored, at first 1. Above 1, a read may see part of a transaction.
	WorkersPerView int
	// Rolling lets this program work beside an older or a newer one, on whichever version of a view is installed.
	// Await and Drain then return [ErrMismatch] only if a column that this program reads is missing or has another type,
	// Run waits for views that are not installed yet, and Install never replaces a view by a version that it has superseded.
	Rolling bool
	// Logger receives builds, changes of state and errors. The default is [slog.Default].
	Logger *slog.Logger
}

// Runtime maintains views over a pool, which it never closes. It is safe for concurrent use.
type Runtime struct {
	pool           *pgxpool.Pool
	views          []View
	workers        int
	workersPerView int
	rolling        bool
	log            *slog.Logger

	running atomic.Bool
	waiters waiters
	meter   meter
}

// New checks the configuration. It starts nothing and does not connect.
func New(pool *pgxpool.Pool, config Config) (*Runtime, error) {
	if pool == nil {
		return nil, errors.New("the runtime needs a pool")
	}
	size := int(pool.Config().MaxConns)
	switch {
	case config.Workers < 0:
		return nil, fmt.Errorf("the number of workers cannot be %d", config.Workers)
	case config.Workers > size:
		return nil, fmt.Errorf("%d workers need a pool of as many connections, and this one has %d", config.Workers, size)
	case config.WorkersPerView < 0 || config.WorkersPerView > math.MaxInt32:
		return nil, fmt.Errorf("the number of workers per view cannot be %d", config.WorkersPerView)
	}
	if err := checkViews(config.Views); err != nil {
		return nil, err
	}
	return &Runtime{
		pool:           pool,
		views:          slices.Clone(config.Views),
		workers:        cmp.Or(config.Workers, max(size/2, 1)),
		workersPerView: config.WorkersPerView,
		rolling:        config.Rolling,
		log:            cmp.Or(config.Logger, slog.Default()),
	}, nil
}

func checkViews(views []View) error {
	seen := map[string]View{}
	for _, view := range views {
		if view.Name == "" {
			return errors.New("a view has no name")
		}
		if other, ok := seen[view.Name]; ok && other.Fingerprint != view.Fingerprint {
			return fmt.Errorf("%s is listed twice, from different compiles", view)
		}
		seen[view.Name] = view
	}
	return nil
}

// orConfigured returns views, or else those of the configuration. None stands for every view in the database.
func (r *Runtime) orConfigured(views []View) []View {
	if len(views) == 0 {
		return r.views
	}
	return views
}
