#!/bin/sh
# Keeps the shop's view current with psql and `trellisc run` alone.
# DATABASE_URL names an empty database, which is left empty again.
set -eu
: "${DATABASE_URL:?set it to the URL of an empty database}"
cd "$(dirname "$0")/../shop"

sql() { psql "$DATABASE_URL" --no-psqlrc --quiet --set ON_ERROR_STOP=1 "$@"; }

# Writers never wait for the view. This script does, so as to print the same every time.
show() {
  tries=0
  until [ "$(sql -Atc 'SELECT state FROM trellis.status')" = current ]; do
    [ $((tries += 1)) -le 600 ] || { trellisc status >&2; exit 1; }
    sleep 0.1
  done
  sql -c 'SELECT * FROM revenue_by_region ORDER BY region'
}

# Unlike the schema's IF NOT EXISTS, this fails on a database that has a shop of its own.
sql -c 'CREATE TABLE customers (); CREATE TABLE orders (); DROP TABLE customers, orders'

sql -f schema.sql
sql --single-transaction -f views/install.sql

trellisc run &
worker=$!
trap 'kill "$worker"' EXIT
trap 'exit 1' INT TERM

sql -c "INSERT INTO customers VALUES (1, 'north'), (2, 'south')"
sql -c "INSERT INTO orders (customer_id, amount) VALUES (1, 10), (1, 20), (2, 5)"
show

sql -c "UPDATE customers SET region = 'south' WHERE id = 1"
show

trellisc verify >&2

trap - EXIT
kill "$worker"
wait "$worker"
sql --single-transaction -f views/uninstall.sql -c 'DROP TABLE customers, orders'
