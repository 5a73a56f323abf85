#!/bin/bash
# Trains a small LSTM to tell a pump's state from windows of sensor readings in a CSV file, then reads new ones.
# shellcheck source=samples/own_data/common.sh
source "$(dirname "$0")/common.sh"

# readings SEED ROWS makes up a log, as a spreadsheet in Germany would save it.
readings() {
    LC_ALL=C awk -v seed="$1" -v rows="$2" 'BEGIN {
        srand(seed)
        split("idle running worn", names)
        print "Pump 7\n\nminute;temperature;vibration;state"
        for (row = 0; row < rows; row++) {
            if (row % 50 == 0)
                state = 1 + int(3 * rand())
            printf "%d;%.1f;%.2f;%s\n", row, 20 + 15 * (state > 1) + 8 * rand(), state * sin(row) + rand(), names[state]
        }
    }' | tr . ,
}

readings 1 3000 >"$work/sensors.csv"
readings 2 12 >"$work/new_sensors.csv"
rm -rf "$work/sensors"
snug train "$here/sensors.json" "$@"
snug predict "$here/sensors.json" "$@" --output - --input "$work/new_sensors.csv"
