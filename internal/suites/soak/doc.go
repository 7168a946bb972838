// Package soak runs writers, readers, an operator and trellisc run against each other for minutes,
// while it kills the workers and crashes the server. Its tests need the build tag soak.
package soak
