# `cargo xtask dist` builds this from files that it has staged, and defines their place and the version.
%global __os_install_post %{nil}
%global _build_id_links none
%global _buildhost localhost

Name: nmt-trace
Version: %{package_version}
Release: 1
Summary: Native memory tracking for any running process
License: MIT OR Apache-2.0
AutoReqProv: no

%description
nmt-trace attaches to a running process with eBPF and reports its memory by
library and call site, in the layout of HotSpot's Native Memory Tracking.
Its daemon watches a whole host; the package does not enable it.

%install
cp -a '%{staged}/.' '%{buildroot}'
cd '%{buildroot}/usr/share/zsh'
mv vendor-completions site-functions

# In these scripts, $1 is the number of versions that will be left installed.
%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now nmt-trace.service || true
fi

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    systemctl try-restart nmt-trace.service || true
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

%files
%dir /etc/nmt-trace
%config(noreplace) /etc/nmt-trace/daemon.toml
/usr/bin/nmt-trace
/usr/lib/systemd/system/nmt-trace.service
/usr/share/bash-completion/completions/nmt-trace
/usr/share/fish/vendor_completions.d/nmt-trace.fish
/usr/share/zsh/site-functions/_nmt-trace
/usr/share/nmt-trace
%doc /usr/share/doc/nmt-trace
%doc /usr/share/man/man1/*
