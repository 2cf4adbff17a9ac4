# deploy/package defines `version`, and `staged`: the folder that holds the files.

# The programs are stripped already, and may be for another architecture.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm
%global _binary_payload w6.xzdio

Name: jitstat
Version: %{version}
Release: 1
Summary: Message statistics for OpenJ9's JITServer
License: MIT OR Apache-2.0

%description
Counts, sizes and times the messages between a JITServer and its JVMs, and
says whether the server is well. Its two systemd units are not enabled.

%install
cp --recursive %{staged}/usr %{buildroot}

%post -f %{_sourcedir}/postinst

%preun -f %{_sourcedir}/prerm

%postun -f %{_sourcedir}/postrm

%files
/usr/bin/*
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%doc /usr/share/doc/jitstat
