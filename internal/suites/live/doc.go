// Package live tests that reading a live view gives what the plain view would, and at what price.
package live
