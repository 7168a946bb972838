// Package runtime keeps compiled views up to date from a Go program.
//
// All maintenance logic lives in the database, so this package only decides
// when to call it. It holds no session state: any number of processes may run
// it, directly or through a pooler in transaction mode.
package runtime
