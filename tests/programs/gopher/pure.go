package main

func keepForeignBlock() {}
