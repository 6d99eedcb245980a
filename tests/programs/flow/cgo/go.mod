module callbacks
