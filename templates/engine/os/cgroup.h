/* Reads the CPU quota of a Linux control group, version 1 or 2. */
#pragma once
#include <stdio.h>
#include <stdlib.h>

#include "engine/base.h"

enum { MAX_CGROUP_PATH = 1024 };

/* Reads up to two numbers from the start of a file. A missing one, or "max", is 0. */
static void read_cgroup_numbers(const char *directory, const char *name, long numbers[2]) {
    char path[3 * MAX_CGROUP_PATH], line[64] = "", *rest;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (file && !fgets(line, sizeof line, file)) line[0] = 0;
    if (file) fclose(file);
    numbers[0] = strtol(line, &rest, 10);
    numbers[1] = strtol(rest, NULL, 10);
}

static size_t read_directory_quota(const char *directory) {
    long quota[2], period[2];
    read_cgroup_numbers(directory, "cpu.max", quota);
    if (!quota[1]) {
        read_cgroup_numbers(directory, "cpu.cfs_quota_us", quota);
        read_cgroup_numbers(directory, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? (size_t)((quota[0] + quota[1] - 1) / quota[1]) : SIZE_MAX;
}

/* The minimum over `group` and its ancestors, since each limits all below it. Overwrites `group`. */
static size_t read_hierarchy_quota(const char *mount, const char *controller, char *group) {
    size_t quota = SIZE_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char directory[2 * MAX_CGROUP_PATH];
        *end = 0;
        snprintf(directory, sizeof directory, "%s%s%s", mount, controller, group);
        quota = min_size(quota, read_directory_quota(directory));
    }
    return quota;
}

/* The quota in cores, rounded up, or SIZE_MAX. Each line of `membership_path` is "id:controllers:group". */
static size_t read_cpu_quota(const char *membership_path, const char *mount) {
    size_t quota = SIZE_MAX;
    FILE *file = fopen(membership_path, "re");
    for (char line[MAX_CGROUP_PATH]; file && fgets(line, sizeof line, file);) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(controllers + 1, ':') : NULL;
        if (!group) continue;
        bool is_version_2 = group == controllers + 1;
        *controllers = *group = ',';
        if (is_version_2 || strstr(controllers, ",cpu,"))
            quota = min_size(quota, read_hierarchy_quota(mount, is_version_2 ? "" : "/cpu", group + 1));
    }
    if (file) fclose(file);
    return quota;
}
