package main

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/trellisc/trellisc/examples/shop/views"
	"github.com/trellisc/trellisc/runtime"
)

const maxBody = 1 << 10

var errBadRequest = errors.New("the body is not the expected JSON")

type service struct {
	pool *pgxpool.Pool
	rt   *runtime.Runtime
}

func (s service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /customers", answer(s.saveCustomer))
	mux.Handle("POST /orders", answer(s.placeOrder))
	mux.Handle("GET /revenue", answer(s.listRevenue))
	mux.Handle("GET /revenue/{region}", answer(s.getRevenue))
	return mux
}

func (s service) saveCustomer(r *http.Request) (customer, error) {
	var c customer
	if json.NewDecoder(r.Body).Decode(&c) != nil {
		return c, errBadRequest
	}
	_, err := s.pool.Exec(r.Context(),
		"INSERT INTO customers VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET region = excluded.region", c.ID, c.Region)
	return c, err
}

// placeOrder is an ordinary write: it knows nothing of the view.
func (s service) placeOrder(r *http.Request) (order, error) {
	var o order
	if json.NewDecoder(r.Body).Decode(&o) != nil {
		return o, errBadRequest
	}
	err := s.pool.QueryRow(r.Context(),
		"INSERT INTO orders (customer_id, amount) VALUES ($1, $2) RETURNING id", o.CustomerID, o.Amount).Scan(&o.ID)
	return o, err
}

// listRevenue includes every write that was committed before the request.
func (s service) listRevenue(r *http.Request) ([]views.RevenueByRegionRow, error) {
	// A row that the view cannot evaluate is held and left out, which should not take the report down.
	if err := s.rt.Await(r.Context(), views.RevenueByRegion); err != nil && !errors.Is(err, runtime.ErrHeld) {
		return nil, err
	}
	return views.ListRevenueByRegion(r.Context(), s.pool)
}

// getRevenue does not wait, so it may be some milliseconds behind.
func (s service) getRevenue(r *http.Request) (views.RevenueByRegionRow, error) {
	region := pgtype.Text{String: r.PathValue("region"), Valid: true}
	return views.GetRevenueByRegion(r.Context(), s.pool, region)
}

type customer struct {
	ID     int64  `json:"id"`
	Region string `json:"region"`
}

type order struct {
	ID         int64          `json:"id"`
	CustomerID int64          `json:"customer_id"`
	Amount     pgtype.Numeric `json:"amount"`
}

// answer serves what handle returns as JSON.
func answer[T any](handle func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		result, err := handle(r)
		switch {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result) // The client may have gone.
		case errors.Is(err, pgx.ErrNoRows):
			http.NotFound(w, r)
		case errors.Is(err, errBadRequest) || isBadValue(err):
			http.Error(w, err.Error(), http.StatusBadRequest)
		default:
			slog.Error("a request failed", "path", r.URL.Path, "error", err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		}
	}
}

// isBadValue reports whether PostgreSQL refused a value, or a constraint did.
func isBadValue(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(refusal.Code, "22") || strings.HasPrefix(refusal.Code, "23"))
}
