# SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
# Builds headpond.ko for the running kernel, or for the one whose headers KERNEL names.
KERNEL ?= /lib/modules/$(shell uname -r)/build

modules modules_install clean:
	$(MAKE) -C $(KERNEL) M=$(CURDIR) $@

.PHONY: modules modules_install clean
