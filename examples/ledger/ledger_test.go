package ledger_test

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/trellisc/trellisc/examples/ledger"
	"github.com/trellisc/trellisc/examples/ledger/views"
	"github.com/trellisc/trellisc/internal/testkit/pgtest"
	"github.com/trellisc/trellisc/runtime/viewtest"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	viewtest.Current(t, "view.sql")
}

func open(t *testing.T) *pgtest.DB {
	t.Helper()
	db := pgtest.Database(t)
	db.Exec(t, ledger.Schema)
	db.Exec(t, views.Balances.InstallSQL)
	db.Exec(t, "INSERT INTO accounts VALUES (1, 'savings'); INSERT INTO entries (account_id, cents) VALUES (1, 100)")
	db.Exec(t, "CALL trellis.drain()")
	return db
}

// Each case runs in a transaction that is rolled back, as most test frameworks have it. No worker runs.
func TestWithdrawals(t *testing.T) {
	db := open(t)
	for name, c := range map[string]struct {
		deposit, withdraw int32
		left              int64
		err               error
	}{
		"within the balance":         {0, 60, 40, nil},
		"beyond it":                  {0, 101, 100, ledger.ErrOverdrawn},
		"covered by its own deposit": {50, 150, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			tx, err := db.Pool.Begin(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = tx.Rollback(t.Context()) }()
			if err := ledger.Deposit(t.Context(), tx, 1, c.deposit); err != nil {
				t.Fatal(err)
			}
			if err := ledger.Withdraw(t.Context(), tx, 1, c.withdraw); !errors.Is(err, c.err) {
				t.Fatalf("the withdrawal gave %v, want %v", err, c.err)
			}
			if balance, err := views.GetBalances(t.Context(), tx, 1); err != nil || balance.Cents != c.left {
				t.Errorf("the balance is %d (%v), want %d", balance.Cents, err, c.left)
			}
		})
	}
}

func TestConcurrentWithdrawalsNeverOverdraw(t *testing.T) {
	db := open(t)
	var paid atomic.Int32
	clients, ctx := errgroup.WithContext(t.Context())
	for range 8 {
		clients.Go(func() error {
			for {
				err := pgx.BeginFunc(ctx, db.Pool, func(tx pgx.Tx) error { return ledger.Withdraw(ctx, tx, 1, 3) })
				if errors.Is(err, ledger.ErrOverdrawn) {
					return nil
				} else if err != nil {
					return err
				}
				if paid.Add(3)%5 == 0 {
					if _, err := db.Pool.Exec(ctx, "CALL trellis.drain()"); err != nil {
						return err
					}
				}
			}
		})
	}
	if err := clients.Wait(); err != nil {
		t.Fatal(err)
	}
	if paid.Load() != 99 {
		t.Errorf("%d cents of 100 were paid out in threes, want 99", paid.Load())
	}
	viewtest.Exact(t, db.Pool, views.All...)
}
