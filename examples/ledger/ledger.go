// Package ledger is an example: accounts whose balances, a live view, guard their withdrawals.
package ledger

import (
	"context"
	_ "embed" // for the schema
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/trellisc/trellisc/examples/ledger/views"
)

//go:generate go tool trellisc compile view.sql

// Schema creates the tables, unless they exist.
//
//go:embed schema.sql
var Schema string

// ErrOverdrawn says that an account does not hold what was asked of it.
var ErrOverdrawn = errors.New("the balance is too low")

// Deposit adds to an account.
func Deposit(ctx context.Context, tx pgx.Tx, account int64, cents int32) error {
	_, err := tx.Exec(ctx, "INSERT INTO entries (account_id, cents) VALUES ($1, $2)", account, cents)
	return err
}

// Withdraw takes from an account, unless that would overdraw it.
func Withdraw(ctx context.Context, tx pgx.Tx, account int64, cents int32) error {
	// At READ COMMITTED two withdrawals could both see the old balance, so they queue on the account's row.
	if _, err := tx.Exec(ctx, "SELECT FROM accounts WHERE id = $1 FOR NO KEY UPDATE", account); err != nil {
		return err
	}
	balance, err := views.GetBalances(ctx, tx, account)
	if err != nil {
		return err
	}
	if balance.Cents < int64(cents) {
		return ErrOverdrawn
	}
	return Deposit(ctx, tx, account, -cents)
}
