# Run by CPack on the installed files: puts them as Debian has them, and works out what they depend on.
set(usr ${CPACK_TEMPORARY_DIRECTORY}/Unspecified/usr)
set(modules ${usr}/${CPACK_HEADPOND_LIBDIR}/headpond)
set(data ${usr}/${CPACK_HEADPOND_DATADIR})

# Debian has no Margo to depend on.
file(REMOVE ${modules}/margo.so)

foreach(package Unspecified/usr/share/doc/headpond dkms/usr/share/doc/headpond-dkms)
  execute_process(COMMAND install -D -m 644 ${CPACK_RESOURCE_FILE_LICENSE}
    ${CPACK_TEMPORARY_DIRECTORY}/${package}/copyright COMMAND_ERROR_IS_FATAL ANY)
endforeach()
if(EXISTS ${data}/zsh/site-functions)
  file(RENAME ${data}/zsh/site-functions ${data}/zsh/vendor-completions)
  execute_process(COMMAND gzip -9nr ${usr}/${CPACK_HEADPOND_MANDIR} COMMAND_ERROR_IS_FATAL ANY)
endif()

# CPack's own search would require the libraries of a transport, which a buffer on one node never loads.
file(GLOB required LIST_DIRECTORIES OFF ${usr}/${CPACK_HEADPOND_BINDIR}/* ${usr}/${CPACK_HEADPOND_LIBDIR}/*.so
  ${usr}/${CPACK_HEADPOND_LIBEXECDIR}/headpond/*)
file(GLOB recommended ${modules}/*.so)
set(scratch ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
file(WRITE ${scratch}/debian/control "")
execute_process(COMMAND dpkg-shlibdeps -O -dDepends ${required} -dRecommends ${recommended}
  WORKING_DIRECTORY ${scratch} RESULT_VARIABLE status OUTPUT_VARIABLE found ERROR_VARIABLE complaint)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "dpkg-shlibdeps failed (${status}):\n${complaint}\n"
    "A Debian package needs dpkg-dev, and a build against Debian's own libraries. The tarball needs neither.")
endif()

string(REGEX MATCH "shlibs:Depends=([^\n]*)" _ "${found}")
set(CPACK_DEBIAN_UNSPECIFIED_PACKAGE_DEPENDS "${CMAKE_MATCH_1}")
string(REGEX MATCH "shlibs:Recommends=([^\n]*)" _ "${found}")
set(recommends ${CMAKE_MATCH_1})
set(suggests headpond-dkms ndctl python3)
if(CPACK_HEADPOND_WITH_FUSE)
  list(APPEND recommends fuse3)
endif()
if(CPACK_HEADPOND_WITH_ZOOKEEPER)
  list(APPEND suggests libzookeeper-mt2)
endif()
if(CPACK_HEADPOND_WITH_SLURM)
  list(APPEND suggests slurm-client)
endif()
list(JOIN recommends ", " CPACK_DEBIAN_UNSPECIFIED_PACKAGE_RECOMMENDS)
list(JOIN suggests ", " CPACK_DEBIAN_UNSPECIFIED_PACKAGE_SUGGESTS)
