// Package cron has pg_cron keep views current, with no process beside the server. The recipe is schedule.sql.
package cron
